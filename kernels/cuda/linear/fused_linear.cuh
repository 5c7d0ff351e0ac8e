#ifndef ROTE_KERNELS_CUDA_LINEAR_FUSED_LINEAR_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_FUSED_LINEAR_CUH_

#include "kernels/cuda/ops/ops.cuh"

// A norm, a matmul and what follows it as one kernel, for the few rows of a small decode step. Results have the same
// bits as the separate kernels around cuBLAS give.
namespace rote::cuda {

// Whether so few rows suit the kernel. It also needs a weight for which cuBLAS sums in order.
bool SuitsFusedLinear(int rows, int inputs);

void FusedLinear(Stream& stream, const FusedInput& input, Matrix weight, const LinearTargets& targets);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_FUSED_LINEAR_CUH_
