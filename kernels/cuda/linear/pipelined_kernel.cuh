#ifndef ROTE_KERNELS_CUDA_LINEAR_PIPELINED_KERNEL_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PIPELINED_KERNEL_CUH_

#include "kernels/cuda/linear/consumer.cuh"
#include "kernels/error.h"

namespace rote::cuda {

// Brings the norm's weights to the L2 cache while the last kernel still runs.
__device__ inline void PrefetchNorm(const PipelineJob& job) {
  constexpr int kLineFloats = 32;
  if (blockIdx.x >= 4 || job.raw_token.norm.scale == nullptr) return;
  for (int column = threadIdx.x * kLineFloats; column < job.weight.cols; column += kNormThreads * kLineFloats) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(job.raw_token.norm.scale + column));
  }
}

// Writes the token as the weight takes it, and then zeros, with a whole block of kNormThreads. Returns its scale.
template <typename T>
__device__ float StageRawToken(const PipelineJob& job, std::byte* staged) {
  const int width = job.weight.cols;
  const RawToken& token = job.raw_token;
  for (int at = job.input_row_bytes + threadIdx.x * 16; at < job.plan.raw_token_bytes; at += kNormThreads * 16) {
    *reinterpret_cast<uint4*>(staged + at) = {};
  }
  const void* row = token.data;
  if (token.norm.scale != nullptr) {
    using Floats = Pack<float, 4>;
    T* normalised = reinterpret_cast<T*>(staged + (job.form.is_plain() ? 0 : job.plan.raw_token_bytes));
    NormaliseRow<4>(
        width, token.norm, 0, [&](int column) { return Floats::Load(static_cast<const float*>(token.data) + column); },
        [&](int column, const Floats&, const Floats& values) { StoreRounded(values, normalised + column); });
    row = normalised;
    if (!job.form.is_plain()) __syncthreads();
  }
  const float scale =
      job.form.is_plain() ? 1 : ReformRow(static_cast<const __nv_bfloat16*>(row), width, job.form, staged);
  PublishToTensorCores();
  __syncthreads();
  return scale;
}

// These bounds only limit the registers, so that two or three blocks with few tokens share a multiprocessor.
constexpr int ThreadBound(int tokens) { return tokens <= 64 ? 512 : 384; }

// A warp-specialised, persistent kernel. The first four warps are producers, and up to eight more are consumers.
// Producers fill the ring with weights before the last kernel has ended, so memory stays busy between kernels.
template <typename T, Storage kStorage, int kTokens, bool kWgmma>
__global__ void __launch_bounds__(ThreadBound(kTokens), 1) PipelinedKernel(const __grid_constant__ PipelineJob job) {
#if __CUDA_ARCH__ != 900
  if constexpr (kWgmma)
    __trap();
  else
#endif
  {
    extern __shared__ __align__(1024) std::byte ring[];
    __shared__ Barriers barriers;
    const PipelinePlan& plan = job.plan;
    const bool has_raw_token = kTokens == 8 && job.raw_token.data != nullptr;
    LetNextKernelStart();
    if (threadIdx.x < plan.stages) {
      barriers.filled[threadIdx.x].Init((has_raw_token ? 1 : 2) * (plan.uses_tma ? 1 : kProducerThreads));
      barriers.drained[threadIdx.x].Init(plan.warps * kWarpSize);
    }
    __syncthreads();

    const int warp = __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / kWarpSize), 0) - kProducerWarps;
    const auto follow_last_kernel = [&] {
      if (has_raw_token) PrefetchNorm(job);
      WaitForLastKernel();
      return has_raw_token ? StageRawToken<T>(job, ring + plan.stages * plan.stage_bytes) : 1;
    };
    if (warp < 0) {
      if constexpr (kTokens == 256) LowerRegistersTo<56>();
      Producer<kStorage == Storage::kPacked, kTokens> producer(job, barriers, SharedAddress(ring));
      producer.Lead();
      follow_last_kernel();
      producer.Run();
    } else {
      if constexpr (kTokens == 256) RaiseRegistersTo<224>();
      Consumer<T, kStorage, kTokens, kWgmma> consumer(job, barriers, ring, warp);
      consumer.StartTile();
      const float raw_scale = follow_last_kernel();
      if (warp < plan.warps) consumer.Run(raw_scale);
    }
  }
}

template <typename T, Storage kStorage, bool kWgmma, int kMostTokens>
PipelineKernel KernelFor(int tokens) {
  if constexpr (kMostTokens > 8) {
    if (tokens < kMostTokens) return KernelFor<T, kStorage, kWgmma, kMostTokens / 2>(tokens);
  }
  Require(tokens == kMostTokens, "a plan has a kernel");
  return PipelinedKernel<T, kStorage, kMostTokens, kWgmma>;
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PIPELINED_KERNEL_CUH_
