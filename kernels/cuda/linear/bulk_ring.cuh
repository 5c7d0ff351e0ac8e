#ifndef ROTE_KERNELS_CUDA_LINEAR_BULK_RING_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_BULK_RING_CUH_

#include "kernels/cuda/linear/pipelined_job.cuh"
#include "kernels/cuda/runtime/bulk_copy.cuh"

// The pipelined matmul's ring for packed weights on Hopper. Each team has one more warp, which fills it by TMA. With
// cp.async a multiprocessor gets little more than its share of the memory's speed, which leaves nothing for the tokens.
namespace rote::cuda {

struct BulkRing {
  static constexpr int kProducers = 1;
  static constexpr int kTokenBytes = kRowPieceBytes;  // In two panels.
  static constexpr int kStageAlignment = 1024;
  static constexpr int kMostStages = RingBarriers::kMostStages;
  static constexpr int FewerStages(int stages) { return stages - 1; }

  // Starts the weights' copies for all stages.
  template <typename Storage, int kTokens>
  __device__ __forceinline__ static void Lead(const WarpWork<kTokens>& work) {
    const PipelinedJob& job = work.job;
    if (work.member == job.team_warps) {
      if (Lane() < job.stages) {
        BarriersOf(work).filled[Lane()].Init(1);
        BarriersOf(work).drained[Lane()].Init(work.group.count);
      }
      __syncwarp();
      const int count = min(job.stages, work.end_piece - work.first_piece);
      for (int stage = 0; stage < count && job.weights_lead; ++stage)
        CopyWeights(work, work.first_piece + stage, stage);
    }
    __syncthreads();
  }

  template <typename Storage, int kTokens>
  __device__ __forceinline__ static void Run(const WarpWork<kTokens>& work, float (&totals)[kTokens / 8][4]) {
    const PipelinedJob& job = work.job;
    if (work.member == job.team_warps) return Produce(work);
    if (work.member >= work.group.count) return;
    work.template WithReader<Storage>(0, [&]<typename Reader>(const Reader& reader) {
      auto& barriers = *reinterpret_cast<RingBarriers*>(Opaque(reinterpret_cast<std::byte*>(&BarriersOf(work))));
      const std::byte* slot = Opaque(work.ring() + job.token_bytes + work.member * Reader::kPieceBytes);
      std::byte* const panels = work.is_raw() ? work.raw_token() : work.ring();
      const std::byte* starts[kPieceSteps / 2];
#pragma unroll
      for (int i = 0; i < kPieceSteps / 2; ++i) {
        const int row = i / 2 * job.token_rows + work.lane_token();
        const int chunk = i % 2 * 4 + Lane() / 8;
        starts[i] = Opaque(panels + (work.is_raw() ? row * kPanelBytes + chunk * 16 : SwizzledChunk(row, chunk)));
      }
      RingPlace at;
      work.AddSlices(totals, [&](int piece, auto& sums) {
        const int start = at.stage * job.stage_bytes;
        const int token_start = work.is_raw() ? piece * kRowPieceBytes : start;
        const auto tokens = [&](int batch, int step) {
          return starts[step / 2] + token_start + batch * 8 * kPanelBytes;
        };
        barriers.filled[at.stage].Wait(at.lap);
        reader.Multiply(piece, slot + start, tokens, sums);
        barriers.drained[at.stage].ArriveAsWarp();
        at.Advance(job.stages);
      });
    });
  }

 private:
  template <int kTokens>
  __device__ static RingBarriers& BarriersOf(const WarpWork<kTokens>& work) {
    return reinterpret_cast<RingBarriers*>(work.shared + work.job.barrier_start)[work.team];
  }

  // Lane i copies what the group has of its i-th slab.
  template <int kTokens>
  __device__ __forceinline__ static void CopyWeights(const WarpWork<kTokens>& work, int piece, int stage) {
    const PipelinedJob& job = work.job;
    const Segment& segment = work.group.segment;
    const int first_tile = work.first_stored_tile;
    const int slab_start = (first_tile / kSlabTiles + Lane()) * kSlabTiles;
    const int first = max(slab_start, first_tile);
    const int count = min(slab_start + kSlabTiles, first_tile + work.group.count) - first;
    PhaseBarrier& filled = BarriersOf(work).filled[stage];
    if (Lane() == 0) filled.ArriveExpecting(work.group.count * segment.piece_bytes + job.token_bytes);
    __syncwarp();
    if (count <= 0) return;
    BulkCopy(work.ring() + stage * job.stage_bytes + job.token_bytes + (first - first_tile) * segment.piece_bytes,
             segment.data + segment.Offset(first, piece, job.weight.pieces), count * segment.piece_bytes, filled,
             work.policy());
  }

  template <int kTokens>
  __device__ __forceinline__ static void Produce(const WarpWork<kTokens>& work) {
    const PipelinedJob& job = work.job;
    RingPlace at;
#pragma unroll 1
    for (int piece = work.first_piece; piece < work.end_piece; ++piece, at.Advance(job.stages)) {
      if (at.lap > 0) BarriersOf(work).drained[at.stage].Wait(at.lap - 1);
      if (at.lap > 0 || !job.weights_lead) CopyWeights(work, piece, at.stage);
      if (Lane() < 2 && !work.is_raw()) {
        BulkCopyPanel(work.ring() + at.stage * job.stage_bytes + Lane() * job.token_rows * kPanelBytes,
                      job.token_panels, work.first_input, 2 * piece + Lane(), BarriersOf(work).filled[at.stage],
                      CachePolicy(/*is_last_use=*/false));
      }
      __syncwarp();
    }
  }
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_BULK_RING_CUH_
