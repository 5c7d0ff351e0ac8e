#ifndef ROTE_KERNELS_CUDA_LINEAR_PRODUCER_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PRODUCER_CUH_

#include "kernels/cuda/linear/pipelined.cuh"

// The half of the pipelined matmul that fills shared memory: one warp with TMA on Hopper, four with cp.async elsewhere.
namespace rote::cuda {

inline constexpr int kProducerThreads = kProducerWarps * kWarpSize;

struct Barriers {
  PhaseBarrier filled[kMaxStages];
  PhaseBarrier drained[kMaxStages];
};

// A place in a block's work, which is every gridDim.x-th tile, and in the ring of stages.
struct Cursor {
  int tile = blockIdx.x;
  int piece = 0;
  int stage = 0;
  int lap = 0;

  __device__ int count(const PipelinePlan& plan) const { return min(plan.depth, plan.pieces - piece); }
  __device__ int first_token(const PipelinePlan& plan) const { return tile % plan.token_tiles * plan.tokens; }
  // A warp's eight pairs of rows. Those beyond the last repeat it, and are not stored.
  __device__ int first_pair(const PipelinePlan& plan, int warp) const {
    return (tile / plan.token_tiles * plan.warps + warp) * kBandRows;
  }

  // Returns whether it is still in the same tile.
  __device__ bool Advance(const PipelinePlan& plan) {
    if (++stage == plan.stages) stage = 0, ++lap;
    piece += plan.depth;
    if (piece < plan.pieces) return true;
    piece = 0;
    tile += gridDim.x;
    return false;
  }
};

// The first rows of a warp's two bands.
__device__ inline int2 BandsOf(const PipelineJob& job, int first_pair) {
  const int last_band = (job.weight.rows - 1) / kBandRows * kBandRows;
  const int2 rows = job.epilogue.RowsOf(min(first_pair, (job.weight.rows - 1) / 16 * kBandRows));
  return {rows.x, min(rows.y, last_band)};
}

template <bool kPacked, int kTokens>
class Producer {
 public:
  __device__ Producer(const PipelineJob& job, Barriers& barriers, uint32_t ring)
      : job_(job), plan_(job.plan), barriers_(barriers), ring_(ring) {}

  // Weights do not depend on the last kernel.
  __device__ void Lead() {
    if (!works()) return;
    if (plan_.uses_tma && lane() == 0 && job_.raw_token.data == nullptr) PrefetchMap(job_.input_map);
    for (int i = 0; i < plan_.lead && weights_.tile < plan_.tiles; ++i) CopyWeights();
    if (kPacked && plan_.uses_tma && plan_.prefetched > 0) {
      Cursor ahead = weights_;
      for (int i = 0; i < plan_.prefetched && ahead.tile < plan_.tiles; ++i, ahead.Advance(plan_)) {
        if (ahead.piece == 0) FindBand(ahead);
        if (lane() < bands()) PrefetchToL2(band_ + ahead.piece * piece_bytes_, ahead.count(plan_) * piece_bytes_);
      }
      if (weights_.tile < plan_.tiles) FindBand(weights_);
    }
  }

  __device__ void Run() {
    if (!works()) return;
    Cursor input;
    for (int ahead = plan_.lead; input.tile < plan_.tiles; input.Advance(plan_), --ahead) {
      if (ahead <= 0) CopyWeights();
      if (job_.raw_token.data == nullptr) CopyInput(input);
    }
    EndCopyGroup();
    WaitForCopyGroups<0>();
  }

 private:
  static constexpr int kPiecePanels = kPacked ? 2 : 1;  // Of the input.
  static constexpr int kBandPanelBytes = kBandRows * kPanelBytes;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int warp() { return threadIdx.x / kWarpSize; }
  __device__ bool works() const { return !plan_.uses_tma || warp() == 0; }
  __device__ int bands() const { return 2 * plan_.warps; }  // A power of two.

  // Lane i looks after band i % bands().
  __device__ void FindBand(const Cursor& at) {
    const int band = lane() & (bands() - 1);
    const int2 rows = BandsOf(job_, at.first_pair(plan_, band / 2));
    row_ = band % 2 == 0 ? rows.x : rows.y;
    if constexpr (kPacked) {
      const PackedSegment& segment = job_.weight.packed.Of(row_);
      band_ = segment.Piece(row_, 0, job_.weight.cols);
      piece_bytes_ = segment.piece_bytes;
    }
  }

  __device__ void CopyWeights() {
    if (weights_.piece == 0) FindBand(weights_);
    if (weights_.lap > 0) barriers_.drained[weights_.stage].Wait(weights_.lap - 1);
    const uint32_t to = ring_ + weights_.stage * plan_.stage_bytes + plan_.input_bytes;
    PhaseBarrier& filled = barriers_.filled[weights_.stage];
    plan_.uses_tma ? CopyWeightsInBulk(to, filled) : CopyWeightsByThreads(to, filled);
    weights_.Advance(plan_);
  }

  __device__ void CopyWeightsInBulk(uint32_t to, PhaseBarrier& filled) const {
    const int count = weights_.count(plan_);
    const int bytes = lane() < bands() ? count * piece_bytes_ : 0;
    const int total = __reduce_add_sync(kWholeWarp, bytes);
    if (lane() == 0) filled.ArriveExpecting(total);
    __syncwarp();
    const uint64_t policy = CachePolicy(plan_.token_tiles == 1);
    to += (lane() & (bands() - 1)) * plan_.band_bytes;
    if constexpr (kPacked) {
      if (bytes > 0) BulkCopy(to, band_ + weights_.piece * piece_bytes_, bytes, filled, policy);
    } else {
      const int shift = __ffs(bands()) - 1;
      for (int piece = lane() >> shift; piece < count; piece += kWarpSize >> shift) {
        BulkCopyPanel(to + piece * kBandPanelBytes, job_.weight.map, row_, weights_.piece + piece, filled, policy);
      }
    }
  }

  __device__ void CopyWeightsByThreads(uint32_t to, PhaseBarrier& filled) const {
    const int count = weights_.count(plan_);
    if constexpr (kPacked) {
      for (int band = warp(); band < bands(); band += kProducerWarps) {
        const int piece_bytes = __shfl_sync(kWholeWarp, piece_bytes_, band);
        const auto* from =
            reinterpret_cast<const std::byte*>(__shfl_sync(kWholeWarp, reinterpret_cast<uint64_t>(band_), band)) +
            weights_.piece * piece_bytes;
        for (int at = lane() * 16; at < count * piece_bytes; at += kWarpSize * 16)
          CopyAsync16(to + band * plan_.band_bytes + at, from + at);
      }
    } else {
      // The threads cover two bands of one panel at a time.
      for (int band = warp() / 2; band < bands(); band += 2) {
        const int row_in_band = threadIdx.x / 8 % kBandRows;
        const int row = __shfl_sync(kWholeWarp, row_, band) + row_in_band;
        CopyRowOfPanels(to + band * plan_.band_bytes, kBandPanelBytes, row_in_band, job_.weight.data,
                        job_.weight.row_bytes, row, row < job_.weight.rows, weights_.piece, count);
      }
    }
    filled.ArriveAfterCopies();
  }

  __device__ void CopyInput(const Cursor& at) const {
    const uint32_t to = ring_ + at.stage * plan_.stage_bytes;
    PhaseBarrier& filled = barriers_.filled[at.stage];
    const int first_token = at.first_token(plan_);
    const int first_panel = at.piece * kPiecePanels;
    const int panels = at.count(plan_) * kPiecePanels;
    if (plan_.uses_tma) {
      if (lane() == 0) filled.ArriveExpecting(panels * kTokens * kPanelBytes);
      __syncwarp();
      if (lane() < panels)
        BulkCopyPanel(to + lane() * kTokens * kPanelBytes, job_.input_map, first_token, first_panel + lane(), filled,
                      CachePolicy(false));
      return;
    }
    // What a tile has beyond the last token is never stored, so it may be anything.
    for (int token = threadIdx.x / 8; token < min(kTokens, job_.input.rows - first_token);
         token += kProducerThreads / 8) {
      CopyRowOfPanels(to, kTokens * kPanelBytes, token, static_cast<const std::byte*>(job_.input.data),
                      job_.input_row_bytes, first_token + token, true, first_panel, panels);
    }
    filled.ArriveAfterCopies();
  }

  // Eight threads copy one row of a matrix into `count` panels, with zeros beyond its end.
  __device__ static void CopyRowOfPanels(uint32_t to, int panel_stride, int row_in_panel, const std::byte* matrix,
                                         int row_bytes, int row, bool exists, int first_panel, int count) {
    const int chunk = threadIdx.x % 8;
    to += SwizzledChunk(row_in_panel, chunk);
    const std::byte* from = matrix + (exists ? int64_t{row} * row_bytes : 0);
    int at = first_panel * kPanelBytes + chunk * 16;
#pragma unroll 4
    for (int i = 0; i < count; ++i, at += kPanelBytes, to += panel_stride)
      CopyAsync16(to, from + min(at, row_bytes - 16), at < row_bytes);
  }

  const PipelineJob& job_;
  const PipelinePlan& plan_;
  Barriers& barriers_;
  uint32_t ring_;
  Cursor weights_;
  int row_ = 0;
  const std::byte* band_ = nullptr;
  int piece_bytes_ = kBandPanelBytes;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PRODUCER_CUH_
