#include "kernels/cuda/linear/pipelined_kernel.cuh"

namespace rote::cuda {
namespace {

template <typename T, Storage kStorage, int kMostTokens, int kMostWithWgmma>
PipelineKernel EitherKernel(const PipelinePlan& plan) {
  return plan.uses_wgmma ? KernelFor<T, kStorage, true, kMostWithWgmma>(plan.tokens)
                         : KernelFor<T, kStorage, false, kMostTokens>(plan.tokens);
}

}  // namespace

PipelineKernel RowMajorKernel(const CudaWeight& weight, const PipelinePlan& plan) {
  if (weight.storage == Storage::kFp8Rows) return EitherKernel<__nv_bfloat16, Storage::kFp8Rows, 128, 256>(plan);
  if (weight.storage == Storage::kFp8Blocks) return EitherKernel<__nv_bfloat16, Storage::kFp8Blocks, 64, 128>(plan);
  if (weight.activations == DType::kF16) return EitherKernel<__half, Storage::kDense, 128, 128>(plan);
  return EitherKernel<__nv_bfloat16, Storage::kDense, 128, 128>(plan);
}

}  // namespace rote::cuda
