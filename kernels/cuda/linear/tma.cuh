#ifndef ROTE_KERNELS_CUDA_LINEAR_TMA_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_TMA_CUH_

#include <cuda.h>

#include "kernels/cuda/runtime/primitives.cuh"

// The barriers of a pipeline in shared memory, and TMA, Hopper's bulk copy engine, which signals them.
namespace rote::cuda {

#if __CUDA_ARCH__ >= 900
#define ROTE_TMA_ASM(...) asm volatile(__VA_ARGS__)
#else
#define ROTE_TMA_ASM(...) __trap()
#endif

// An mbarrier. A phase ends when all arrivals, and all the bytes that they announced, have come.
class PhaseBarrier {
 public:
  // Synchronise the threads that use it afterwards.
  __device__ void Init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }

  __device__ void Arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address()) : "memory");
  }

  // Arrives once this thread's cp.async copies have landed.
  __device__ void ArriveAfterCopies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  __device__ void ArriveExpecting(int bytes) {
    ROTE_TMA_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Waits for the end of phase number `phase`, which must be the current one or the one before.
  __device__ void Wait(int phase) {
#if __CUDA_ARCH__ >= 900
#define ROTE_WAIT "try_wait"
#else
#define ROTE_WAIT "test_wait"
#endif
    asm volatile("{ .reg .pred done; again: mbarrier." ROTE_WAIT
                 ".parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(address()),
                 "r"(phase & 1)
                 : "memory");
#undef ROTE_WAIT
  }

  __device__ uint32_t address() const { return SharedAddress(&state_); }

 private:
  uint64_t state_;
};

// A panel is 128 bytes of each of some rows. In shared memory its 16-byte chunks are permuted by the row's number, so
// that eight rows lie in different banks: the 128-byte swizzle of TMA and wgmma. Panels start at multiples of 1,024.
inline constexpr int kPanelBytes = 128;

__device__ inline int SwizzledChunk(int row, int chunk) { return row * kPanelBytes + (chunk ^ row % 8) * 16; }

// Describes a row-major matrix to TMA, which then copies panels of `panel_rows`, with zeros beyond the matrix.
CUtensorMap MapPanels(const void* data, int rows, int row_bytes, int panel_rows);

// With `is_last_use` the bytes are the first to leave the L2 cache.
__device__ inline uint64_t CachePolicy(bool is_last_use) {
  uint64_t last = 0, again = 0;
  ROTE_TMA_ASM("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(last));
  ROTE_TMA_ASM("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(again));
  return is_last_use ? last : again;
}

// Copies a multiple of 16 bytes.
__device__ inline void BulkCopy(uint32_t to, const void* from, int bytes, PhaseBarrier& barrier, uint64_t policy) {
  ROTE_TMA_ASM(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address()), "l"(policy) : "memory");
}

__device__ inline void BulkCopyPanel(uint32_t to, const CUtensorMap& map, int first_row, int panel,
                                     PhaseBarrier& barrier, uint64_t policy) {
  ROTE_TMA_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(panel * kPanelBytes), "r"(first_row), "r"(barrier.address()), "l"(policy) : "memory");
}

__device__ inline void PrefetchToL2(const void* from, int bytes) {
  ROTE_TMA_ASM("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

__device__ inline void PrefetchMap(const CUtensorMap& map) {
  ROTE_TMA_ASM("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#undef ROTE_TMA_ASM

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_TMA_CUH_
