#ifndef ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_

#include "kernels/backend.h"
#include "kernels/cuda/linear/packed.cuh"
#include "kernels/cuda/linear/tma.cuh"
#include "kernels/cuda/runtime/transfers.cuh"

namespace rote::cuda {

enum class Storage : uint8_t {
  kDense,      // Row-major, in the activation type.
  kFp8Rows,    // Row-major, with a scale for each row.
  kFp8Blocks,  // Row-major, with a scale for each 128 columns of each row.
  kPacked,
};

// What a kernel needs of a weight.
struct WeightView {
  CUtensorMap map;  // Of row-major storage on Hopper, in bands.
  int rows = 0;
  int cols = 0;
  int row_bytes = 0;
  const std::byte* data = nullptr;
  const float* scales = nullptr;  // [rows, scales in a row]
  PackedSegments packed;
};

// What a weight wants done to its bf16 input.
struct InputForm {
  bool is_fp8 = false;
  const int32_t* column_order = nullptr;  // As in HostMatrix.

  [[nodiscard]] __host__ __device__ bool is_plain() const { return !is_fp8 && column_order == nullptr; }
};

struct CudaWeight : Weight {
  Storage storage = Storage::kDense;
  DType activations = DType::kF32;
  WeightView view = {};
  InputForm input_form;
  std::vector<Buffer> memory;

  [[nodiscard]] Matrix dense() const { return {const_cast<std::byte*>(view.data), activations, outputs, inputs}; }
};

inline const CudaWeight& Own(const Weight& weight) { return static_cast<const CudaWeight&>(weight); }

// Quantised parts stay quantised unless they are mixed with dense ones, or change layout too often or mid-tile.
std::unique_ptr<CudaWeight> LoadWeight(const Card& card, BufferPool& pool, Transfers& transfers,
                                       std::span<const HostMatrix> parts, DType activations, WeightUse use);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_
