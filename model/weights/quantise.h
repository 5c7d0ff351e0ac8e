#ifndef ROTE_MODEL_WEIGHTS_QUANTISE_H_
#define ROTE_MODEL_WEIGHTS_QUANTISE_H_

#include <cstddef>
#include <span>

#include "kernels/tensor.h"

namespace rote {

struct Quantisation {
  DType dtype = DType::kQ8_0;  // Or kQ4_0.
  int threads = 1;
};

// Writes the rows of `parts`, which have one width of whole blocks, to `blocks`, rounding as llama.cpp does.
void Quantise(std::span<const HostMatrix> parts, Quantisation quantisation, std::byte* blocks);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_QUANTISE_H_
