#ifndef ROTE_TOOLS_BENCH_CEILINGS_H_
#define ROTE_TOOLS_BENCH_CEILINGS_H_

#include "kernels/backend.h"
#include "model/model.h"

namespace rote {

// What a device can do at best, what a model needs, and the tokens per second that follow.
struct Ceilings {
  double bytes_per_second = 0;
  double flops = 0;

  double layer_parameters = 0;
  double head_parameters = 0;
  double bytes_per_parameter = 0;
  double kv_bytes_per_token = 0;
  double attention_flops_per_key = 0;

  [[nodiscard]] double PrefillRate(int tokens) const;
  [[nodiscard]] double DecodeRate(int batch, int depth) const;
};

// Arithmetic is timed by a large matmul. Memory is timed by a copy on a GPU, and on the CPU, whose copies take one
// thread, by a matmul of one row.
Ceilings MeasureCeilings(Backend& backend, const Model& model);

}  // namespace rote

#endif  // ROTE_TOOLS_BENCH_CEILINGS_H_
