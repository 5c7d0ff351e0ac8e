#include <string>

#include "kernels/cuda/runtime/bulk_copy.cuh"
#include "kernels/cuda/runtime/stream.cuh"
#include "kernels/error.h"

namespace rote::cuda {
namespace {

// From the driver, to which the executable is not linked.
decltype(&cuTensorMapEncodeTiled) FindEncoder() {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  Check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
        "asking the driver");
#else
  Check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault), "asking the driver");
#endif
  if (function == nullptr) throw SystemError("the NVIDIA driver lacks cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap MapPanels(const void* data, int rows, int row_bytes, int panel_rows) {
  static const auto encode = FindEncoder();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(row_bytes), static_cast<cuuint64_t>(rows)};
  const cuuint32_t box[] = {kPanelBytes, static_cast<cuuint32_t>(panel_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<void*>(data), sizes, /*strides=*/sizes, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) throw SystemError("CUDA refused a tensor map, with status " + std::to_string(status));
  return map;
}

}  // namespace rote::cuda
