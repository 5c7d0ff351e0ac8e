#ifndef ROTE_KERNELS_CUDA_FUSED_LINEAR_CUH_
#define ROTE_KERNELS_CUDA_FUSED_LINEAR_CUH_

#include "kernels/cuda/ops.cuh"

// A norm, a matmul and what follows it as one kernel, for the few rows of a small decode step. Results have the same
// bits as the separate kernels around cuBLAS give.
namespace rote::cuda {

struct FusedInput {
  Matrix matrix;  // Of the weight's type, or float32 if there is a norm.
  NormWeights norm;   // None if its scale is null.
};

// Whether so few rows suit the kernel. It also needs a weight for which cuBLAS sums in order.
bool SuitsFusedLinear(int rows, int inputs);

// The head size must be a multiple of 16.
void FusedLinearRopeStore(Stream& stream, const FusedInput& input, Matrix weight, const QkvTargets& targets);
void FusedLinearGated(Stream& stream, const FusedInput& input, Matrix weight, const float* bias, Matrix output);
// Sets the float32 `output`, or adds to it.
void FusedLinearFloat(Stream& stream, const FusedInput& input, Matrix weight, const float* bias, Matrix output,
                      bool add);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_FUSED_LINEAR_CUH_
