#include "kernels/cuda/linear/pipelined_kernel.cuh"

namespace rote::cuda {

PipelineKernel PackedKernel(int tokens) { return KernelFor<__nv_bfloat16, Storage::kPacked, false, 128>(tokens); }

}  // namespace rote::cuda
