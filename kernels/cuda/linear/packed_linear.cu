#include <algorithm>

#include "kernels/cuda/linear/epilogues.cuh"
#include "kernels/cuda/linear/packed.cuh"
#include "kernels/cuda/linear/staged_input.cuh"

// Two kernels with one arithmetic. A tile is two bands of weight rows, and warp w takes their pieces w, w + 8, and so
// on. Lane (g, t) decodes its group of each in registers, and feeds them to the tensor cores with the same 32 columns
// of input row g: a product does not care in which order its operands agree to list columns. At the end of a tile the
// warps' sums are added in order, and go to the epilogue: a split-K within the block, whose splits are fixed.
namespace rote::cuda {
namespace {

constexpr int kThreads = kNormThreads;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kTileRows = 2 * kBandRows;

// Adds 8 columns of each lane's group, for kBatches batches of 8 input rows.
template <typename Group, int kBatches>
__device__ void MultiplyWord(const Group (&rows)[2], int word, const uint4 (&inputs)[kBatches],
                             float (&sums)[kBatches][4]) {
#pragma unroll
  for (int pair = 0; pair < 4; pair += 2) {
    const uint32_t decoded[4] = {rows[0].Decode(word, pair), rows[1].Decode(word, pair), rows[0].Decode(word, pair + 1),
                                 rows[1].Decode(word, pair + 1)};
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      const uint4& values = inputs[batch];
      Mma<__half>(sums[batch], decoded, pair == 0 ? values.x : values.z, pair == 0 ? values.y : values.w);
    }
  }
}

// The warps' sums for one tile, in shared memory: [warps, input rows, pairs of outputs].
struct WarpSums {
  float2* sums;
  int rows;

  __host__ __device__ static constexpr int Count(int rows) { return kWarps * rows * kBandRows; }

  // The whole block calls this.
  template <int kBatches>
  __device__ void Share(const float (&mine)[kBatches][4]) const {
    const int lane = threadIdx.x % kWarpSize;
    __syncthreads();  // The last tile's readers are done.
#pragma unroll
    for (int i = 0; i < 2 * kBatches; ++i) {
      const int row = i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (row < rows) At(threadIdx.x / kWarpSize, row, lane / 4) = {mine[i / 2][i % 2], mine[i / 2][i % 2 + 2]};
    }
    __syncthreads();
  }

  __device__ float2 Total(int row, int pair) const {
    float2 total{};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      total = {total.x + At(warp, row, pair).x, total.y + At(warp, row, pair).y};
    return total;
  }

  __device__ float2& At(int warp, int row, int pair) const { return sums[(warp * rows + row) * kBandRows + pair]; }
};

constexpr int kMaxStages = 4;
constexpr int kMaxResidentBlocks = 4;  // On one multiprocessor.

// Each warp has its own ring in shared memory. A pipeline stage holds a piece of both bands.
struct RingShape {
  int stages;
  int piece_bytes;  // Of the matrix's widest layout.

  __host__ __device__ int bytes() const { return stages * 2 * piece_bytes; }

  __device__ void WaitForOldest() const {
    if (stages == 2) WaitForCopyGroups<1>();
    if (stages == 3) WaitForCopyGroups<2>();
    if (stages >= kMaxStages) WaitForCopyGroups<kMaxStages - 1>();
    __syncwarp();
  }
};

// Walks one warp's pieces of all its block's tiles.
struct PieceCopier {
  int tile = blockIdx.x;
  int piece = threadIdx.x / kWarpSize;
  int bytes = 0;
  const std::byte* bands[2] = {};

  template <typename Epilogue>
  __device__ void CopyNext(const PackedMatrix& weight, const Epilogue& epilogue, std::byte* stage, int band_stride) {
    const int pieces = CeilDiv(weight.cols, kPieceColumns);
    if (tile * kTileRows < weight.rows && piece < pieces) {
      if (piece < kWarps) {
        const int2 rows = epilogue.Columns(tile * kBandRows);
        const PackedSegment segment = weight.SegmentOf(rows.x);
        bytes = PieceBytes(segment.layout);
        bands[0] = segment.Piece(rows.x, piece, weight.cols);
        bands[1] = segment.Piece(rows.y, piece, weight.cols);
      }
#pragma unroll
      for (int band = 0; band < 2; ++band) {
#pragma unroll
        for (int pass = 0; pass < CeilDiv(PieceBytes(Layout::kCentred8), kWarpSize * 16); ++pass) {
          const int at = (pass * kWarpSize + threadIdx.x % kWarpSize) * 16;
          if (at < bytes) CopyAsync16Once(stage + band * band_stride + at, bands[band] + at);
        }
        bands[band] += kWarps * bytes;
      }
      piece += kWarps;
      if (piece >= pieces) piece %= kWarps, tile += gridDim.x;
    }
    EndCopyGroup();
  }
};

// For up to 8 rows, which memory bounds. A block stays to take every gridDim.x-th tile, so it stages the input once,
// and its warps stream weights without a pause between tiles. They fill their rings before the last kernel has ended.
// Teams of 64 threads take turns to finish a tile, so each has its targets ready long before.
template <typename Epilogue>
__global__ void __launch_bounds__(kThreads, kMaxResidentBlocks)
    StreamingKernel(FusedInput input, const __grid_constant__ PackedMatrix weight, RingShape ring,
                    const __grid_constant__ Epilogue epilogue) {
  constexpr int kTeams = 4;
  extern __shared__ __align__(128) std::byte shared[];  // The rings, the staged input, the warps' sums.
  LetNextKernelStart();
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int rows = input.matrix.rows;
  const int input_stride = weight.cols + kRowPadding;
  std::byte* stages = shared + warp * ring.bytes();
  auto* staged_input = reinterpret_cast<__half*>(shared + kWarps * ring.bytes());
  const WarpSums warp_sums{reinterpret_cast<float2*>(staged_input + rows * input_stride), rows};

  PieceCopier copier;
  const auto fill = [&](int stage) {
    copier.CopyNext(weight, epilogue, stages + stage * 2 * ring.piece_bytes, ring.piece_bytes);
  };
#pragma unroll 1
  for (int stage = 0; stage < ring.stages; ++stage) fill(stage);
  PrefetchNorm(input);

  const int finished_row = threadIdx.x % (kThreads / kTeams) / kBandRows;
  int finished_tile = blockIdx.x + threadIdx.x / (kThreads / kTeams) * gridDim.x;
  const auto finishes = [&] { return finished_row < rows && finished_tile * kTileRows < weight.rows; };
  const auto prepare = [&] { return epilogue.Prepare(finished_row, finished_tile * kBandRows + lane % kBandRows); };
  typename Epilogue::Prepared prepared{};
  if (finishes()) prepared = prepare();

  WaitForLastKernel();
  if (finishes()) epilogue.Fetch(prepared);
  StageInput(input, staged_input);

  int stage = 0;
  for (int tile = blockIdx.x; tile * kTileRows < weight.rows; tile += gridDim.x) {
    const Layout layout = weight.SegmentOf(epilogue.Columns(tile * kBandRows).x).layout;
    float sums[1][4] = {};
    for (int first = warp * kPieceColumns; first < weight.cols; first += kWarps * kPieceColumns) {
      const int column = first + lane % 4 * kGroupElements;
      const auto* inputs = reinterpret_cast<const uint4*>(staged_input + lane / 4 * input_stride + column);
      const std::byte* pieces = stages + stage * 2 * ring.piece_bytes;
      ring.WaitForOldest();
      WithLayout(layout, [&]<typename Group>(Group) {
        const Group groups[2] = {Group::Load(pieces, lane), Group::Load(pieces + ring.piece_bytes, lane)};
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          const uint4 values[1] = {lane / 4 < rows && column < weight.cols ? inputs[word] : uint4{}};
          MultiplyWord(groups, word, values, sums);
        }
      });
      __syncwarp();
      fill(stage);
      if (++stage == ring.stages) stage = 0;
    }
    warp_sums.Share(sums);
    if (tile != finished_tile || !finishes()) continue;
    epilogue.Finish(prepared, warp_sums.Total(finished_row, lane % kBandRows));
    finished_tile += kTeams * gridDim.x;
    if (!finishes()) continue;
    prepared = prepare();
    epilogue.Fetch(prepared);
  }
}

// For any shape. A block multiplies kSide tiles by kSide batches, straight from global memory.
// Grid: (blocks of input rows, blocks of weight rows).
template <int kSide>
__global__ void __launch_bounds__(kThreads) TiledKernel(Matrix input, const __grid_constant__ PackedMatrix weight,
                                                        const __grid_constant__ PlainEpilogue<__half> epilogue) {
  __shared__ float2 shared_sums[WarpSums::Count(kSide * 8)];
  FollowLastKernel();
  const int lane = threadIdx.x % kWarpSize;
  const int groups = weight.cols / kGroupElements;
  const int first_row = blockIdx.x * kSide * 8;
  const int first_pair = blockIdx.y * kSide * kBandRows;
  const PackedSegment segment = weight.SegmentOf(epilogue.Columns(first_pair).x);

  float sums[kSide][kSide][4] = {};
  WithLayout(segment.layout, [&]<typename Group>(Group) {
    for (int piece = threadIdx.x / kWarpSize; piece * kPieceGroups < groups; piece += kWarps) {
      const int group = piece * kPieceGroups + lane % 4;
      Group rows[kSide][2];
#pragma unroll
      for (int tile = 0; tile < kSide; ++tile) {
        const int2 columns = epilogue.Columns(first_pair + tile * kBandRows);
        rows[tile][0] = Group::Load(segment.Piece(columns.x, piece, weight.cols), lane);
        rows[tile][1] = Group::Load(segment.Piece(columns.y, piece, weight.cols), lane);
      }
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        uint4 values[kSide] = {};
#pragma unroll
        for (int batch = 0; batch < kSide; ++batch) {
          const int64_t row = first_row + batch * 8 + lane / 4;
          if (row < input.rows && group < groups)
            values[batch] = static_cast<const uint4*>(input.data)[(row * groups + group) * 4 + word];
        }
#pragma unroll
        for (int tile = 0; tile < kSide; ++tile) MultiplyWord(rows[tile], word, values, sums[tile]);
      }
    }
  });

  const WarpSums warp_sums{shared_sums, min(kSide * 8, input.rows - first_row)};
  const int finished_row = threadIdx.x / kBandRows;
#pragma unroll
  for (int tile = 0; tile < kSide; ++tile) {
    warp_sums.Share(sums[tile]);
    if (finished_row >= warp_sums.rows) continue;
    auto prepared = epilogue.Prepare(first_row + finished_row, first_pair + tile * kBandRows + lane % kBandRows);
    epilogue.Fetch(prepared);
    epilogue.Finish(prepared, warp_sums.Total(finished_row, lane % kBandRows));
  }
}

struct StreamingPlan {
  RingShape ring;
  LaunchShape launch;
};

// Memory bounds 8-bit codes, which do best in few blocks with deep rings. Narrower ones need more warps to decode them.
StreamingPlan PlanStreaming(const Stream& stream, int rows, const PackedMatrix& weight) {
  constexpr int kReservedBytes = 1024;  // What the driver adds to each block's shared memory.
  int piece_bytes = 0;
  for (const PackedSegment& segment : std::span(weight.segments, weight.segment_count)) {
    piece_bytes = std::max(piece_bytes, PieceBytes(segment.layout));
  }
  const int input_bytes = sizeof(__half) * rows * (weight.cols + kRowPadding) + sizeof(float2) * WarpSums::Count(rows);
  const auto block_bytes = [&](int stages) { return input_bytes + kWarps * RingShape{stages, piece_bytes}.bytes(); };
  const auto blocks_that_fit = [&](int stages) {
    return (stream.max_shared_bytes() + kReservedBytes) / (block_bytes(stages) + kReservedBytes);
  };

  const int tiles = CeilDiv(weight.rows, kTileRows);
  const int wanted = piece_bytes == PieceBytes(Layout::kCentred8) ? 2 : kMaxResidentBlocks;
  const int resident = std::min({wanted, blocks_that_fit(2), CeilDiv(tiles, stream.multiprocessors())});
  int stages = resident <= 2 ? kMaxStages : 3;
  while (blocks_that_fit(stages) < resident) --stages;
  return {.ring = {stages, piece_bytes},
          .launch = {dim3(std::min(tiles, resident * stream.multiprocessors())), kThreads,
                     static_cast<size_t>(block_bytes(stages))}};
}

}  // namespace

bool SuitsFusedPackedLinear(int rows, int inputs) {
  // With the rings, this stays within the 99 KiB that every supported card gives a block.
  constexpr int kMaxStagedElements = 28 * 1024;
  return rows <= 8 && rows * inputs <= kMaxStagedElements;
}

void PackedLinear(Stream& stream, const FusedInput& input, const PackedMatrix& weight, const LinearTargets& targets) {
  const int rows = input.matrix.rows;
  if (!SuitsFusedPackedLinear(rows, weight.cols)) {
    const int side = rows <= 16 ? 1 : 4;
    const dim3 grid(CeilDiv(rows, side * 8), CeilDiv(weight.rows, side * kTileRows));
    return stream.Launch(side == 1 ? TiledKernel<1> : TiledKernel<4>, {grid, kThreads}, input.matrix, weight,
                         {std::get<PlainTargets>(targets)});
  }
  const StreamingPlan plan = PlanStreaming(stream, rows, weight);
  WithEpilogue<__half>(targets, [&]<typename Epilogue>(const Epilogue& epilogue) {
    stream.Launch(StreamingKernel<Epilogue>, plan.launch, input, weight, plan.ring, epilogue);
  });
}

}  // namespace rote::cuda
