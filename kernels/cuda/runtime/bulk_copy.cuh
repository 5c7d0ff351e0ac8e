#ifndef ROTE_KERNELS_CUDA_RUNTIME_BULK_COPY_CUH_
#define ROTE_KERNELS_CUDA_RUNTIME_BULK_COPY_CUH_

#include <cuda.h>

#include "kernels/cuda/runtime/primitives.cuh"

// TMA, Hopper's bulk copy engine, and the mbarriers that it signals.
namespace rote::cuda {

// Lives in shared memory. A phase ends when all arrivals, and all the bytes that they announced, have come.
class PhaseBarrier {
 public:
  // Synchronise the threads that use it afterwards.
  __device__ void Init(int arrivals) {
    ROTE_HOPPER_ASM("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(address()),
                    "r"(arrivals) : "memory");
  }

  __device__ void Arrive() { ROTE_HOPPER_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  // One arrival for the whole warp.
  __device__ void ArriveAsWarp() {
    __syncwarp();
    if (Lane() == 0) Arrive();
  }

  // On the same barrier of one of the cluster's blocks.
  __device__ void ArriveInBlock(int rank) {
    ROTE_HOPPER_ASM(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::"r"(
            address()),
        "r"(rank) : "memory");
  }

  // It counts once this thread's cp.async copies have landed.
  __device__ void ArriveAfterCopies() {
    ROTE_HOPPER_ASM("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  __device__ void ArriveExpecting(int bytes) {
    ROTE_HOPPER_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Waits for the end of phase number `phase`, which must be the current one or the one before.
  __device__ void Wait(int phase) {
    uint32_t done = 0;
    while (done == 0) {
      ROTE_HOPPER_ASM(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" : "=r"(
              done) : "r"(address()),
          "r"(phase & 1) : "memory");
    }
  }

  __device__ uint32_t address() const { return SharedAddress(&state_); }

 private:
  uint64_t state_;
};

// Of a ring of pipeline stages. A phase is a lap.
struct RingBarriers {
  static constexpr int kMostStages = 16;

  PhaseBarrier filled[kMostStages];
  PhaseBarrier drained[kMostStages];
};

struct RingPlace {
  int stage = 0;
  int lap = 0;

  __device__ void Advance(int stages) {
    if (++stage == stages) stage = 0, ++lap;
  }
};

// Copies a multiple of 16 bytes.
__device__ inline void BulkCopy(void* to, const void* from, int bytes, PhaseBarrier& barrier, uint64_t policy) {
  ROTE_HOPPER_ASM(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(SharedAddress(to)),
      "l"(from), "r"(bytes), "r"(barrier.address()), "l"(policy) : "memory");
}

// A panel is 128 bytes of each of some rows. In shared memory its 16-byte chunks are permuted by the row's number, so
// that eight rows lie in different banks: the 128-byte swizzle of TMA and wgmma. Rows count from a multiple of 1,024
// bytes.
inline constexpr int kPanelBytes = 128;

__device__ inline int SwizzledChunk(int row, int chunk) { return row * kPanelBytes + (chunk ^ row % 8) * 16; }

// Describes a row-major matrix to TMA, which then copies panels of `panel_rows`, with zeros beyond the matrix.
CUtensorMap MapPanels(const void* data, int rows, int row_bytes, int panel_rows);

__device__ inline void BulkCopyPanel(void* to, const CUtensorMap& map, int first_row, int panel, PhaseBarrier& barrier,
                                     uint64_t policy) {
  ROTE_HOPPER_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(SharedAddress(to)),
      "l"(&map), "r"(panel * kPanelBytes), "r"(first_row), "r"(barrier.address()), "l"(policy) : "memory");
}

// The same into both blocks of a cluster, each of whose barriers hears of it.
__device__ inline void MulticastPanel(void* to, const CUtensorMap& map, int first_row, int panel,
                                      PhaseBarrier& barrier) {
  ROTE_HOPPER_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(SharedAddress(to)),
      "l"(&map), "r"(panel * kPanelBytes), "r"(first_row), "r"(barrier.address()), "h"(uint16_t{3}) : "memory");
}

__device__ inline void SyncCluster() { ROTE_HOPPER_ASM("barrier.cluster.arrive; barrier.cluster.wait;" :: : "memory"); }

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_RUNTIME_BULK_COPY_CUH_
