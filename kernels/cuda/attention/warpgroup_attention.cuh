#ifndef ROTE_KERNELS_CUDA_ATTENTION_WARPGROUP_ATTENTION_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_WARPGROUP_ATTENTION_CUH_

#include "kernels/cuda/attention/attention_tile.cuh"

// AttentionTile::Attend on Hopper's wgmma: four warps multiply their 64 queries at once, and the tensor cores read keys
// and values from shared memory themselves. Fragments are laid out as for mma.
namespace rote::cuda {

inline constexpr int kPanelSide = 64;
inline constexpr int kPanelElements = kPanelSide * kPanelSide;

// 64 keys or values are stored as panels of 64 columns, aligned to 1,024 bytes. In a row of a panel, the 16-byte pieces
// are permuted by the row's number: wgmma's 128-byte swizzle.
__device__ inline int SwizzledOffset(int row, int column) {
  return column / kPanelSide * kPanelElements + row * kPanelSide + (column % kPanelSide ^ row % 8 * 8);
}

// sums[64 × 64] += a[64 × 16] · b, where b is 16 columns of a panel's 64 rows, or with kRowsOfPanel 16 of its rows.
template <typename T, bool kRowsOfPanel>
__device__ void StartWarpgroupMma(float (*sums)[4], const uint32_t (&a)[4], const T* b) {
  // Swizzle mode, the bytes / 16 between groups of 8 rows, and the address / 16.
  const uint64_t descriptor = uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | (SharedAddress(b) & 0x3ffff) / 16;
#define ROTE_FRAGMENT(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define ROTE_WGMMA(type)                                                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                                             \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21," \
               " %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, 1, 1, 1, %37;"          \
               : ROTE_FRAGMENT(0), ROTE_FRAGMENT(1), ROTE_FRAGMENT(2), ROTE_FRAGMENT(3), ROTE_FRAGMENT(4),             \
                 ROTE_FRAGMENT(5), ROTE_FRAGMENT(6), ROTE_FRAGMENT(7)                                                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "n"(kRowsOfPanel ? 1 : 0))
  if constexpr (std::is_same_v<T, __half>) {
    ROTE_WGMMA("f16");
  } else {
    ROTE_WGMMA("bf16");
  }
#undef ROTE_WGMMA
#undef ROTE_FRAGMENT
}

// Runs the products that `start` starts, which write `sums` behind the compiler's back.
template <int kFragments, typename Start>
__device__ void RunWarpgroupMmas(float (&sums)[kFragments][4], const Start& start) {
  const auto pin_sums = [&] {
#pragma unroll
    for (int i = 0; i < kFragments * 4; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
  };
  pin_sums();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  start();
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin_sums();
}

// Call it after this thread's copies have landed, and before the barrier that hands them to wgmma.
__device__ inline void PublishToTensorCores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <typename T, int kHeadDim>
__device__ void AttendAsWarpgroup(AttentionTile<T, kHeadDim>& tile, const T* keys, const T* values, int first_key,
                                  const VisibleKeys (&visible)[2], const AttentionSettings& settings) {
  float scores[kPanelSide / 8][4] = {};
  RunWarpgroupMmas(scores, [&] {
#pragma unroll
    for (int i = 0; i < kHeadDim / 16; ++i) {
      StartWarpgroupMma<T, false>(scores, tile.queries[i], keys + SwizzledOffset(0, i * 16));
    }
  });
  uint32_t weights[kPanelSide / 16][4];
  tile.Weigh(scores, first_key, visible, settings, weights);
#pragma unroll
  for (int i = 0; i < kPanelSide / 4; ++i) asm volatile("" : "+r"(weights[i / 4][i % 4])::"memory");
  RunWarpgroupMmas(tile.sums, [&] {
#pragma unroll
    for (int n = 0; n < kPanelSide / 16; ++n) {
#pragma unroll
      for (int column = 0; column < kHeadDim; column += kPanelSide) {
        StartWarpgroupMma<T, true>(tile.sums + column / 8, weights[n], values + SwizzledOffset(n * 16, column));
      }
    }
  });
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_WARPGROUP_ATTENTION_CUH_
