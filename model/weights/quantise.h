#ifndef ROTE_MODEL_WEIGHTS_QUANTISE_H_
#define ROTE_MODEL_WEIGHTS_QUANTISE_H_

#include <span>

#include "kernels/tensor.h"

namespace rote {

struct Quantisation {
  DType dtype = DType::kQ8_0;  // Or kQ4_0, or kFp8.
  int threads = 1;
};

// Stacks the rows of `parts`, which have one width of whole blocks. Blocks are rounded as llama.cpp does, and FP8 has a
// scale for each row.
HostMatrix Quantise(std::span<const HostMatrix> parts, Quantisation quantisation);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_QUANTISE_H_
