#ifndef ROTE_KERNELS_CUDA_LINEAR_ASYNC_RING_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_ASYNC_RING_CUH_

#include "kernels/cuda/linear/pipelined_job.cuh"

// The pipelined matmul's ring on any card. Each warp copies its own tile, and a share of the tokens, with cp.async.
namespace rote::cuda {

// One warp's share of the copies of its team's tokens. Each half of it takes a token at a time.
template <typename Token, int kTokens>
class TokenCopier {
 public:
  __device__ TokenCopier(const PipelinedJob& job, RowRange tokens, int member, int first_piece) : job_(job) {
    const int first = 2 * member + Lane() / kRowChunks;
    const int start = first_piece * kRowPieceBytes + Lane() % kRowChunks * 16;
    source_ = static_cast<const std::byte*>(job.tokens.data) + int64_t{tokens.first + first} * row_bytes() + start;
    bytes_left_ = row_bytes() - start;
    place_ = first * kRowStride + Lane() % kRowChunks * 16;
    count_ = job.tokens.is_raw ? 0 : CeilDiv(tokens.count - first, 2 * job.team_warps);
  }

  __device__ __forceinline__ void CopyNext(std::byte* stage) {
    constexpr int kAtOnce = kTokens == 8 ? 2 : 4;
    const std::byte* from = source_;
    std::byte* to = stage + place_;
#pragma unroll 1
    for (int left = count_; left > 0; left -= kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (i < left) CopyAsync16(to, from, bytes_left_ > 0);
        from += 2 * job_.team_warps * row_bytes();
        to += 2 * job_.team_warps * kRowStride;
      }
    }
    source_ += kRowPieceBytes;
    bytes_left_ -= kRowPieceBytes;
  }

 private:
  __device__ int row_bytes() const { return job_.weight.cols * sizeof(Token); }

  const PipelinedJob& job_;
  const std::byte* source_;
  int bytes_left_;
  int place_;  // In a stage.
  int count_;
};

struct AsyncRing {
  static constexpr int kProducers = 0;
  static constexpr int kTokenBytes = kRowStride;
  static constexpr int kStageAlignment = 16;
  // A wait's count is a constant, so a ring has 9, 6, 4, 3 or 2 stages.
  static constexpr int kMostStages = 9;
  static constexpr int FewerStages(int stages) { return stages - CeilDiv(stages - 1, 3); }

  // Starts the weights' copies for all stages but one.
  template <typename Storage, int kTokens>
  __device__ __forceinline__ static void Lead(const WarpWork<kTokens>& work) {
    const PipelinedJob& job = work.job;
    if (!work.has_tile() || !job.weights_lead) return;
    work.template WithReader<Storage>(work.first_piece, [&](auto reader) {
#pragma unroll 1
      for (int stage = 0; stage < job.stages - 1; ++stage) {
        std::byte* slot = work.ring() + stage * job.stage_bytes + SlotStart(work);
        if (work.first_piece + stage < work.end_piece) reader.CopyNext(slot, work.policy());
        if (work.is_raw()) EndCopyGroup();
      }
    });
  }

  template <typename Storage, int kTokens>
  __device__ __forceinline__ static void Run(const WarpWork<kTokens>& work, float (&totals)[kTokens / 8][4]) {
    const PipelinedJob& job = work.job;
    if (!work.has_tile()) return;
    TokenCopier<typename Storage::Token, kTokens> copier(job, {work.first_input, work.tokens.count}, work.member,
                                                         work.first_piece);
    const int lead = job.stages - 1;
    work.template WithReader<Storage>(work.first_piece + (job.weights_lead ? lead : 0), [&](auto reader) {
      const auto fill = [&](int piece, std::byte* stage, bool with_weights) {
        if (piece < work.end_piece) {
          copier.CopyNext(stage);
          if (with_weights) reader.CopyNext(stage + SlotStart(work), work.policy());
        }
        EndCopyGroup();
      };
      std::byte* const ring = Opaque(work.ring());
#pragma unroll 1
      for (int i = 0; i < lead && !work.is_raw(); ++i) {
        fill(work.first_piece + i, ring + i * job.stage_bytes, !job.weights_lead);
      }

      std::byte* stage = ring;
      std::byte* free_stage = ring + lead * job.stage_bytes;
      const std::byte* raw = Opaque(work.raw_token());
      const int lane_start = work.lane_token() * kRowStride + Lane() / 8 * 16;
      work.AddSlices(totals, [&](int piece, auto& sums) {
        WaitForOldestStage(job.stages);
        work.is_raw() ? __syncwarp() : SyncWarps(1 + work.team, job.team_warps);
        fill(piece + lead, free_stage, /*with_weights=*/true);
        const std::byte* first = (work.is_raw() ? raw + piece * kRowPieceBytes : stage) + lane_start;
        const auto tokens = [&](int batch, int step) { return first + batch * 8 * kRowStride + step * kStepBytes; };
        reader.Multiply(piece, stage + SlotStart(work), tokens, sums);
        free_stage = stage;
        stage += job.stage_bytes;
        if (SharedAddress(stage) == SharedAddress(ring) + job.ring_bytes) stage = ring;
      });
    });
  }

 private:
  template <int kTokens>
  __device__ static int SlotStart(const WarpWork<kTokens>& work) {
    return work.job.token_bytes + work.member * work.job.slot_bytes;
  }

  // One stage is free, and all the others are on their way. The nesting leaves one taken branch.
  template <int kStages = kMostStages>
  __device__ __forceinline__ static void WaitForOldestStage(int stages) {
    WaitForCopyGroups<kStages - 2>();
    if constexpr (kStages > 2) {
      if (stages < kStages) WaitForOldestStage<FewerStages(kStages)>(stages);
    }
  }
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_ASYNC_RING_CUH_
