#ifndef ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_

#include <optional>

#include "kernels/backend.h"
#include "kernels/cuda/linear/fp8.cuh"
#include "kernels/cuda/linear/packed.cuh"
#include "kernels/cuda/runtime/transfers.cuh"

namespace rote::cuda {

struct CudaWeight : Weight {
  Matrix matrix;  // Row-major in the activation type. If packed or FP8, it has the shape and type, but no data.
  std::optional<PackedMatrix> packed;
  std::optional<Fp8Matrix> fp8;
  Buffer memory;
  Buffer scales;
};

// Quantised parts stay quantised unless they are mixed with dense ones, or change layout too often or mid-block.
// FP8 stays so only with `keeps_fp8`.
std::unique_ptr<CudaWeight> LoadWeight(BufferPool& pool, Transfers& transfers, std::span<const HostMatrix> parts,
                                       DType activations, bool keeps_fp8);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_
