#ifndef ROTE_KERNELS_CUDA_ATTENTION_WARPGROUP_ATTENTION_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_WARPGROUP_ATTENTION_CUH_

#include "kernels/cuda/attention/attention_tile.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

// AttentionTile::Attend on Hopper's wgmma, for the 64 queries of four warps at once.
namespace rote::cuda {

inline constexpr int kPanelSide = 64;
inline constexpr int kPanelElements = kPanelSide * kPanelSide;

// 64 keys or values are stored as panels of 64 columns, aligned to 1,024 bytes. In a row of a panel, the 16-byte pieces
// are permuted by the row's number: wgmma's 128-byte swizzle.
__device__ inline int SwizzledOffset(int row, int column) {
  return column / kPanelSide * kPanelElements + row * kPanelSide + (column % kPanelSide ^ row % 8 * 8);
}

// Runs the products that `start` starts, which write `sums` behind the compiler's back.
template <int kFragments, typename Start>
__device__ void RunWarpgroupMmas(float (&sums)[kFragments][4], const Start& start) {
  Pin(sums);
  StartWarpgroupMmas(start);
  WaitForWarpgroupMmas<0>();
  Pin(sums);
}

template <typename T, int kWidth>
__device__ void AttendAsWarpgroup(AttentionTile<T, kWidth>& tile, const T* keys, const T* values, int first_key,
                                  const VisibleKeys (&visible)[2], const AttentionSettings& settings) {
  float scores[kPanelSide / 8][4] = {};
  RunWarpgroupMmas(scores, [&] {
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      StartWarpgroupMma<T, kPanelSide>(scores, tile.queries[i],
                                       SwizzledOperand(SharedAddress(keys + SwizzledOffset(0, i * 16))));
    }
  });
  uint32_t weights[kPanelSide / 16][4];
  tile.Weigh(scores, first_key, visible, settings, weights);
  Pin(weights);
  const auto values_at = [&](int step, int column) {
    return SwizzledOperand(SharedAddress(values + SwizzledOffset(step * 16, column)));
  };
  RunWarpgroupMmas(tile.sums, [&] {
#pragma unroll
    for (int n = 0; n < kPanelSide / 16; ++n) {
#pragma unroll
      for (int column = 0; column + kPanelSide <= kWidth; column += kPanelSide) {
        StartWarpgroupMma<T, kPanelSide, true, /*kTransposed=*/true>(tile.sums + column / 8, weights[n],
                                                                     values_at(n, column));
      }
      if constexpr (constexpr int kRest = kWidth % kPanelSide; kRest > 0) {
        StartWarpgroupMma<T, kRest, true, /*kTransposed=*/true>(tile.sums + (kWidth - kRest) / 8, weights[n],
                                                                values_at(n, kWidth - kRest));
      }
    }
  });
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_WARPGROUP_ATTENTION_CUH_
