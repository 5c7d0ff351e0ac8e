#ifndef ROTE_KERNELS_CUDA_LINEAR_PIPELINED_JOB_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PIPELINED_JOB_CUH_

#include "kernels/cuda/linear/tile_readers.cuh"

// A block of the pipelined matmul multiplies a group of the weight's tiles by up to 64 tokens. It is one team of warps,
// which takes the slices one after another, or a team for each slice. A team has a warp for each tile, and its own ring
// of pipeline stages. A stage is one piece: of the tokens, which the team shares, and then of each tile.
namespace rote::cuda {

struct PipelinedJob {
  CUtensorMap token_panels;  // For TMA.
  WeightView weight;
  Tokens tokens;
  int groups[kMostSegments];  // Into how many each segment is cut, evenly.
  int teams;
  int team_warps;
  int stages;
  int token_rows;   // With eight, a stage has only those that exist.
  int token_bytes;  // In a stage. A raw token lies after the rings instead.
  int slot_bytes;   // What a stage has for each tile.
  int stage_bytes;
  int ring_bytes;
  int barrier_start;  // In shared memory.
  int early_start;    // Likewise, of the epilogue's items that are prepared early.
  int early_items;
  bool weights_lead;  // They fill the ring while the last kernel still runs.
  bool reads_once;    // No other block wants this one's weights.
  bool runs_beside_last;
  bool holds_next_back;  // The next kernel may not start before the last has ended.

  __host__ __device__ int raw_start() const { return teams * ring_bytes; }
};

struct TileGroup {
  const Segment& segment;
  int first;  // In the segment.
  int count;
};

__device__ inline TileGroup FindGroup(const PipelinedJob& job, int index) {
  int i = 0;
  for (; index >= job.groups[i]; ++i) index -= job.groups[i];
  const Segment& segment = job.weight.segments[i];
  const int fewest = segment.tiles / job.groups[i];
  const int larger = segment.tiles % job.groups[i];
  return {segment, index * fewest + min(index, larger), fewest + (index < larger)};
}

// What one warp works on. Those after the teams' own have no tile, and are dealt to the teams in turn.
template <int kTokens>
struct WarpWork {
  __device__ WarpWork(const PipelinedJob& of, std::byte* shared_memory)
      : job(of), group(FindGroup(job, blockIdx.y)), shared(shared_memory) {
    tokens.first = blockIdx.x * kTokens;
    tokens.count = min(kTokens, job.tokens.count - tokens.first);
    first_stored_tile = group.first;
    if (job.tokens.experts.count > 0) {
      const ExpertRun run = job.tokens.experts.runs[blockIdx.x];
      tokens = run.places;
      first_stored_tile += run.expert * group.segment.tiles;
    }
    first_input = job.tokens.count > 1 ? tokens.first : 0;
    // The shuffle shows the compiler that a warp's loops do not diverge.
    const int warp = __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / kWarpSize), 0);
    const int spare = warp - job.teams * job.team_warps;
    team = spare < 0 ? warp / job.team_warps : spare % job.teams;
    member = spare < 0 ? warp % job.team_warps : job.team_warps + spare / job.teams;
    first_piece = job.weight.FirstPiece(team);
    end_piece = job.teams == 1 ? job.weight.pieces : job.weight.FirstPiece(team + 1);
  }

  __device__ bool has_tile() const { return member < job.team_warps; }
  __device__ bool is_raw() const { return kTokens == 8 && job.tokens.is_raw; }
  __device__ std::byte* ring() const { return shared + team * job.ring_bytes; }
  __device__ std::byte* raw_token() const { return shared + job.raw_start(); }
  __device__ uint64_t policy() const { return CachePolicy(job.reads_once); }

  // The token of each batch whose address this lane gives to ldmatrix.
  __device__ int lane_token() const { return kTokens > 8 ? Lane() % 8 : min(Lane() % 8, tokens.count - 1); }

  template <typename Storage, typename Function>
  __device__ __forceinline__ void WithReader(int piece, const Function& function) const {
    const int tile = first_stored_tile + min(member, group.count - 1);
    Storage::WithReader(group.segment, [&](auto type) {
      function(typename decltype(type)::type(job.weight, group.segment, tile, piece));
    });
  }

  // Calls `multiply(piece, sums)` for each of the team's pieces.
  template <typename Multiply>
  __device__ __forceinline__ void AddSlices(float (&totals)[kTokens / 8][4], const Multiply& multiply) const {
#pragma unroll 1
    for (int slice = team, piece = first_piece; piece < end_piece; ++slice) {
      float sums[kTokens / 8][4] = {};
#pragma unroll 1
      for (const int end = job.weight.FirstPiece(slice + 1); piece < end; ++piece) multiply(piece, sums);
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
    }
  }

  const PipelinedJob& job;
  TileGroup group;
  std::byte* shared;
  RowRange tokens;  // As the epilogue counts them.
  int first_input;
  int first_stored_tile;
  int team;
  int member;
  int first_piece;
  int end_piece;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PIPELINED_JOB_CUH_
