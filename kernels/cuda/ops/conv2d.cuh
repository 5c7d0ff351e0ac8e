#ifndef ROTE_KERNELS_CUDA_OPS_CONV2D_CUH_
#define ROTE_KERNELS_CUDA_OPS_CONV2D_CUH_

#include "kernels/backend.h"
#include "kernels/cuda/runtime/stream.cuh"

namespace rote::cuda {

size_t Conv2dWorkspaceBytes(const ConvShape& shape, DType dtype);

// `filters` is the weight's memory, in the input's type.
void Conv2d(Stream& stream, const Convolution& convolution, const void* filters);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_OPS_CONV2D_CUH_
