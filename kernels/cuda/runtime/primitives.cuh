#ifndef ROTE_KERNELS_CUDA_RUNTIME_PRIMITIVES_CUH_
#define ROTE_KERNELS_CUDA_RUNTIME_PRIMITIVES_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Small device functions that every kernel may use: launch order, vectors, reductions, copies and tensor cores.
namespace rote::cuda {

// Kernels that use TMA or wgmma are launched on Hopper only.
#if __CUDA_ARCH__ == 900
inline constexpr bool kHasWgmma = true;
#define ROTE_HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
inline constexpr bool kHasWgmma = false;
#define ROTE_HOPPER_ASM(...) __trap()
#endif

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }

// A barrier for some of a block's warps. Barrier 0 is that of __syncthreads.
__device__ inline void SyncWarps(int barrier, int warps) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(warps * kWarpSize) : "memory");
}

// Counts towards such a barrier, and goes on.
__device__ inline void ArriveAtWarps(int barrier, int warps) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(warps * kWarpSize) : "memory");
}

// The L2 cache does the addition, so nothing waits for the old value. With one addition for each float in a kernel, the
// result is the same every time.
__device__ inline void AddWithoutReading(float* to, float value) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(to), "f"(value));
}

__device__ inline void PrefetchLine(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The next kernel may start once every block of this one has called this or ended.
__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the kernel before has ended and its writes are visible.
__device__ inline void WaitForLastKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The first line of a kernel that has nothing to do early.
__device__ inline void FollowLastKernel() {
  LetNextKernelStart();
  WaitForLastKernel();
}

// Elements that one instruction loads or stores.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T at[kCount];

  __device__ static Pack Load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  __device__ void Store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
};

template <typename T>
__device__ float RoundTo(float value) {
  return static_cast<float>(static_cast<T>(value));
}

template <typename T>
__device__ float2 UnpackPair(uint32_t bits) {
  if (std::is_same_v<T, __half>) return __half22float2(reinterpret_cast<const __half2&>(bits));
  return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
}

template <typename T>
__device__ uint32_t PackPair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  template <typename Unsigned>
  __device__ Unsigned operator()(Unsigned a, Unsigned b) const {
    return a > b ? a : b;
  }
};

// Every lane of each group of kLanes gets its group's result, from a fixed tree.
template <int kLanes = kWarpSize, typename T, typename Combine>
__device__ T WarpReduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// The same over the first kThreads of a block, a power of two. All its threads get the result.
template <int kThreads, typename T, typename Combine>
__device__ T BlockReduce(T value, Combine combine) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ T of_warp[kWarps];
  value = WarpReduce(value, combine);
  __syncthreads();  // The last call's readers are done.
  if (Lane() == 0 && threadIdx.x < kThreads) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return WarpReduce<kWarps>(of_warp[threadIdx.x % kWarps], combine);
}

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The same place in shared memory, but the compiler no longer knows how it was found, and so keeps it in a register.
// The whole warp must call this.
__device__ inline std::byte* Opaque(std::byte* shared) {
  return static_cast<std::byte*>(__cvta_shared_to_generic(__shfl_sync(kWholeWarp, SharedAddress(shared), Lane())));
}

// Starts a 16-byte copy to shared memory. If `wanted` is false it reads nothing and writes zeros.
template <bool kReadAgain = false>
__device__ void CopyAsync16(void* to, const void* from, bool wanted = true) {
  const uint32_t address = SharedAddress(to);
  const int bytes = wanted ? 16 : 0;
  if constexpr (kReadAgain) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  }
}

// With `is_last_use` the bytes are the first to leave the L2 cache.
__device__ inline uint64_t CachePolicy(bool is_last_use) {
  uint64_t last, again;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(last));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(again));
  return is_last_use ? last : again;
}

// CopyAsync16 under such a policy. `to` must be an Opaque place plus a constant: ptxas of CUDA 13 makes an illegal
// instruction of a hinted copy whose target has a uniform register in it.
__device__ inline void HintedCopyAsync16(void* to, const void* from, uint64_t policy, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(SharedAddress(to)), "l"(from),
               "r"(wanted ? 16 : 0), "l"(policy)
               : "memory");
}

__device__ inline void EndCopyGroup() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's groups are unfinished.
template <int kPending>
__device__ void WaitForCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Loads four 8 × 8 matrices of 16-bit elements; lane i gives the address of row i % 8 of matrix i / 8.
__device__ inline void LoadMatrices(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(SharedAddress(row))
               : "memory");
}

__device__ inline void LoadMatricesTransposed(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// sums[16 × 8] += a[16 × 16] · b[16 × 8]. With g = lane / 4 and t = lane % 4, a lane holds columns 2t and 2t + 1 of
// row g in sums[0..1], and of row g + 8 in sums[2..3]. FP8 operands are twice as deep.
template <typename T>
__device__ void Mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high) {
#define ROTE_MMA(shape, type)                                                \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (std::is_same_v<T, __half>) {
    ROTE_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    ROTE_MMA("m16n8k16", "bf16");
  } else {
#if __CUDA_ARCH__ >= 890 && CUDART_VERSION >= 12040
    ROTE_MMA("m16n8k32", "e4m3");
#else
    __trap();
#endif
  }
#undef ROTE_MMA
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_RUNTIME_PRIMITIVES_CUH_
