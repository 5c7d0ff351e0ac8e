#ifndef ROTE_KERNELS_CUDA_LINEAR_TOKEN_FORMS_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_TOKEN_FORMS_CUH_

#include "kernels/cuda/ops/ops.cuh"

// The kernels that bring bf16 tokens into the form that a weight wants.
namespace rote::cuda {

// Each token has its own scale.
struct Fp8Tokens {
  std::byte* codes = nullptr;
  float* scales = nullptr;
};

void RoundToFp8(Stream& stream, Matrix input, Fp8Tokens output);
// Of the residual after AddRmsNorm.
void NormAndRoundToFp8(Stream& stream, const Residual& residual, NormWeights norm, Fp8Tokens output);

// Column i of the output is column order[i] of the input.
void GatherColumns(Stream& stream, Matrix input, const int32_t* order, void* output);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_TOKEN_FORMS_CUH_
