#ifndef ROTE_KERNELS_CUDA_GATED_ACTIVATION_CUH_
#define ROTE_KERNELS_CUDA_GATED_ACTIVATION_CUH_

namespace rote::cuda {

// Shared by the fused and the separate form. For a very negative gate the divisor is infinite and the result is 0.
__device__ inline float SiluTimes(float gate, float up) { return __fdividef(gate, 1 + __expf(-gate)) * up; }

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_GATED_ACTIVATION_CUH_
