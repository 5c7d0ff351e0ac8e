#ifndef ROTE_TOOLS_BENCH_CEILINGS_H_
#define ROTE_TOOLS_BENCH_CEILINGS_H_

#include "kernels/backend.h"
#include "model/model.h"

namespace rote {

// What a GPU can do at best, and the tokens per second that follow from the least that a model needs.
class Ceilings {
 public:
  // Times a large copy and a large cuBLAS product. The model must outlive it.
  Ceilings(Backend& backend, const Model& model);

  [[nodiscard]] double bytes_per_second() const { return bytes_per_second_; }
  [[nodiscard]] double flops() const { return flops_; }
  [[nodiscard]] double PrefillRate(int tokens) const;
  [[nodiscard]] double DecodeRate(int batch, int depth) const;

 private:
  [[nodiscard]] double SecondsPerParameter() const;

  const Model* model_;
  DType activations_;
  double bytes_per_second_;
  double flops_;
};

}  // namespace rote

#endif  // ROTE_TOOLS_BENCH_CEILINGS_H_
