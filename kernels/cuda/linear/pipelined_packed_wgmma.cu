#include "kernels/cuda/linear/pipelined_kernel.cuh"

namespace rote::cuda {

PipelineKernel PackedWarpgroupKernel(int tokens) {
  return KernelFor<__nv_bfloat16, Storage::kPacked, true, 256>(tokens);
}

}  // namespace rote::cuda
