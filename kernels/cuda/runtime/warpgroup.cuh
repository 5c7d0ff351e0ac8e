#ifndef ROTE_KERNELS_CUDA_RUNTIME_WARPGROUP_CUH_
#define ROTE_KERNELS_CUDA_RUNTIME_WARPGROUP_CUH_

#include "kernels/cuda/runtime/primitives.cuh"

// Hopper's wgmma: four warps multiply 16 rows each, laid out as for Mma, by an operand that the tensor cores read from
// shared memory themselves. It runs beside the threads that started it.
namespace rote::cuda {

inline constexpr int kWarpgroupThreads = 4 * kWarpSize;

// The shuffle shows the compiler that a warp does not diverge on this, which wgmma needs.
__device__ inline int WarpgroupIndex() {
  return __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / kWarpgroupThreads), 0);
}

// These move registers from one of a block's warpgroups to another, each of which is left with kCount for a thread.
template <int kCount>
__device__ void GiveUpRegisters() {
  ROTE_HOPPER_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ void TakeRegisters() {
  ROTE_HOPPER_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Of rows of 128 bytes under the 128-byte swizzle. After that mode come, in units of 16 bytes: the distance between
// groups of 8 rows, that between panels, which only a transposed operand of more than 64 columns needs, and the
// address.
__device__ inline uint64_t SwizzledOperand(uint32_t address, uint32_t panel_bytes = 0) {
  return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | panel_bytes / 16 << 16 | (address & 0x3ffff) / 16;
}

// Of one plain row as the first of eight. The others are the same row again, each from 16 bytes further on.
__device__ inline uint64_t OneRowOperand(uint32_t address) {
  return uint64_t{1} << 32 | 1 << 16 | (address & 0x3ffff) / 16;
}

// sums[64 × kWidth] += a[64 × 16] · b, or = without kAdds. b is kWidth rows of 32 bytes, or with kTransposed 16 rows.
template <typename T, int kWidth, bool kAdds = true, bool kTransposed = false>
__device__ void StartWarpgroupMma(float (*sums)[4], const uint32_t (&a)[4], uint64_t b) {
#define ROTE_NAMES_8 "%0, %1, %2, %3"
#define ROTE_NAMES_16 ROTE_NAMES_8 ", %4, %5, %6, %7"
#define ROTE_NAMES_32 ROTE_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define ROTE_NAMES_64 ROTE_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define ROTE_NAMES_128                                                               \
  ROTE_NAMES_64                                                                      \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define ROTE_SUMS_8(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define ROTE_SUMS_16(i) ROTE_SUMS_8(i), ROTE_SUMS_8((i) + 1)
#define ROTE_SUMS_32(i) ROTE_SUMS_16(i), ROTE_SUMS_16((i) + 2)
#define ROTE_SUMS_64(i) ROTE_SUMS_32(i), ROTE_SUMS_32((i) + 4)
#define ROTE_SUMS_128(i) ROTE_SUMS_64(i), ROTE_SUMS_64((i) + 8)
#define ROTE_WGMMA(width, depth, type, operands)                                                                 \
  ROTE_HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n" #width depth ".f32." type "." type " {" ROTE_NAMES_##width \
                  "}, " operands ";" : ROTE_SUMS_##width(0) : "r"(a[0]),                                         \
                  "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdds ? 1 : 0), "n"(kTransposed ? 1 : 0))
#define ROTE_WGMMA_OF_WIDTH(width, operands, transposed)                      \
  if constexpr (kWidth == width && std::is_same_v<T, __half>) {               \
    ROTE_WGMMA(width, "k16", "f16", operands ", 1, 1, " transposed);          \
  } else if constexpr (kWidth == width && std::is_same_v<T, __nv_bfloat16>) { \
    ROTE_WGMMA(width, "k16", "bf16", operands ", 1, 1, " transposed);         \
  } else if constexpr (kWidth == width) {                                     \
    ROTE_WGMMA(width, "k32", "e4m3", operands ", 1, 1");                      \
  }
  ROTE_WGMMA_OF_WIDTH(8, "{%4, %5, %6, %7}, %8, %9", "%10")
  ROTE_WGMMA_OF_WIDTH(16, "{%8, %9, %10, %11}, %12, %13", "%14")
  ROTE_WGMMA_OF_WIDTH(32, "{%16, %17, %18, %19}, %20, %21", "%22")
  ROTE_WGMMA_OF_WIDTH(64, "{%32, %33, %34, %35}, %36, %37", "%38")
  ROTE_WGMMA_OF_WIDTH(128, "{%64, %65, %66, %67}, %68, %69", "%70")
}

// The same for a 16-bit type, with both operands in shared memory.
template <typename T, int kWidth, bool kAdds = true>
__device__ void StartWarpgroupMma(float (*sums)[4], uint64_t a, uint64_t b) {
#define ROTE_NAMES_256                                                                           \
  ROTE_NAMES_128                                                                                 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define ROTE_SUMS_256(i) ROTE_SUMS_128(i), ROTE_SUMS_128((i) + 16)
#define ROTE_SHARED_WGMMA(width, type, operands)                                                              \
  ROTE_HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" ROTE_NAMES_##width \
                  "}, " operands ", 1, 1, 0, 0;" : ROTE_SUMS_##width(0) : "l"(a),                             \
                  "l"(b), "n"(kAdds ? 1 : 0))
#define ROTE_SHARED_WGMMA_OF_WIDTH(width, operands)             \
  if constexpr (kWidth == width && std::is_same_v<T, __half>) { \
    ROTE_SHARED_WGMMA(width, "f16", operands);                  \
  } else if constexpr (kWidth == width) {                       \
    ROTE_SHARED_WGMMA(width, "bf16", operands);                 \
  }
  ROTE_SHARED_WGMMA_OF_WIDTH(64, "%32, %33, %34")
  ROTE_SHARED_WGMMA_OF_WIDTH(128, "%64, %65, %66")
  ROTE_SHARED_WGMMA_OF_WIDTH(256, "%128, %129, %130")
}

// Keeps the compiler from moving other uses of these registers past this point.
template <typename T, int kCount>
__device__ void Pin(T (&registers)[kCount][4]) {
#pragma unroll
  for (int i = 0; i < kCount * 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      asm volatile("" : "+f"(registers[i / 4][i % 4])::"memory");
    } else {
      asm volatile("" : "+r"(registers[i / 4][i % 4])::"memory");
    }
  }
}

// Starts the products that `start` starts, as one group.
template <typename Start>
__device__ void StartWarpgroupMmas(const Start& start) {
  ROTE_HOPPER_ASM("wgmma.fence.sync.aligned;" :: : "memory");
  start();
  ROTE_HOPPER_ASM("wgmma.commit_group.sync.aligned;" :: : "memory");
}

// Waits until at most kPending groups are unfinished.
template <int kPending>
__device__ void WaitForWarpgroupMmas() {
  ROTE_HOPPER_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Call it after this thread's writes to shared memory, and before the barrier that hands them to wgmma.
__device__ inline void PublishToTensorCores() { ROTE_HOPPER_ASM("fence.proxy.async.shared::cta;" :: : "memory"); }

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_RUNTIME_WARPGROUP_CUH_
