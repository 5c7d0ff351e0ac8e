#include <algorithm>

#include "kernels/cuda/epilogues.cuh"
#include "kernels/cuda/packed.cuh"

// Two kernels with one arithmetic. Columns go by in steps of 32 groups. In a step, lane (g, t) of warp w takes group
// 4w + t of weight rows g and g + 8 of a tile, decodes it in registers, and feeds it to the tensor cores with the same
// 32 columns of input row g: a product does not care in which order its operands agree to list columns. At the end the
// warps' sums are added in order.
namespace rote::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kStepGroups = 4 * kWarps;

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

// Warps 2b and 2b + 1 finish batch b: its even and its odd input rows.
__device__ int FinishedRow() {
  return threadIdx.x / (2 * kWarpSize) * 8 + threadIdx.x % 4 * 2 + threadIdx.x / kWarpSize % 2;
}

// The whole block calls this. Returns the lane's pair of outputs for its FinishedRow.
template <int kBatches>
__device__ float2 SumOverWarps(const float (&sums)[kBatches][4]) {
  __shared__ float2 of_warp[kWarps][2 * kBatches][kWarpSize];
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < 2 * kBatches; ++i) of_warp[warp][i][lane] = {sums[i / 2][i % 2], sums[i / 2][i % 2 + 2]};
  __syncthreads();
  float2 total{};
  if (warp >= 2 * kBatches) return total;
#pragma unroll
  for (const auto& parts : of_warp) total = {total.x + parts[warp][lane].x, total.y + parts[warp][lane].y};
  return total;
}

// A stage holds a step of each of a tile's rows, laid out as a packed row and padded so that two rows fill the banks.
__host__ __device__ constexpr int StageRowBytes(Layout layout) {
  return PackedRowBytes(layout, kStepGroups * kGroupElements) + 64;
}
__host__ __device__ constexpr int Stages(Layout layout) { return layout == Layout::kAffine4 ? 4 : 3; }
__host__ __device__ constexpr int StagedInputUnits(int groups) { return groups * 4 + 1; }

// Starts one warp's copy of a step of one row. `groups` is a multiple of 4, so each plane is whole 16-byte pieces.
template <Layout kLayout>
__device__ void CopyStep(const std::byte* row, int groups, int step, std::byte* staged) {
  const int at = threadIdx.x % kWarpSize * 16;
  const auto copy_plane = [&](int bytes_before, int bytes) {
    const int from = step * kStepGroups * bytes + at;
    if (at < kStepGroups * bytes && from < groups * bytes) {
      CopyAsync16(staged + kStepGroups * bytes_before + at, row + groups * bytes_before + from);
    }
  };
  copy_plane(0, 16);
  if constexpr (HighBytes(kLayout) > 0) copy_plane(16, HighBytes(kLayout));
  copy_plane(16 + HighBytes(kLayout), 4);
}

// For up to 8 rows, which memory bounds. A block takes one tile, and streams it through a ring of stages in shared
// memory, which it fills before the last kernel has ended. Warp w copies rows w and w + 8.
template <typename Epilogue>
__global__ void __launch_bounds__(kThreads, 4)
    StreamingKernel(Matrix input, const __grid_constant__ PackedMatrix weight,
                    const __grid_constant__ Epilogue epilogue) {
  extern __shared__ uint4 staged_input[];  // [rows, StagedInputUnits], and then the ring.
  LetNextKernelStart();
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int groups = weight.cols / kGroupElements;
  const int2 copied_rows = epilogue.Columns(blockIdx.x * 8 + warp);
  const PackedSegment segment = weight.SegmentOf(copied_rows.x);
  auto* ring = reinterpret_cast<std::byte*>(staged_input + RoundUp(input.rows * StagedInputUnits(groups), 8));
  const bool finishes = FinishedRow() < input.rows;
  typename Epilogue::Prepared prepared{};

  float sums[1][4] = {};
  WithLayout(segment.layout, [&]<typename Group>(Group) {
    constexpr int kStages = Stages(Group::kOwnLayout);
    const auto staged_row = [&](int step, int row) {
      return ring + (step % kStages * 16 + row) * StageRowBytes(Group::kOwnLayout);
    };
    const auto fill = [&](int step) {
      CopyStep<Group::kOwnLayout>(Group::RowOf(segment, copied_rows.x, weight.cols), groups, step,
                                  staged_row(step, warp));
      CopyStep<Group::kOwnLayout>(Group::RowOf(segment, copied_rows.y, weight.cols), groups, step,
                                  staged_row(step, warp + 8));
      EndCopyGroup();
    };
#pragma unroll 1
    for (int step = 0; step < kStages; ++step) fill(step);
    if (finishes) prepared = epilogue.Prepare(FinishedRow(), blockIdx.x * 8 + lane / 4);

    WaitForLastKernel();
    if (finishes) epilogue.Fetch(prepared);
    for (int row = 0; row < input.rows; ++row) {
      const uint4* source = static_cast<const uint4*>(input.data) + row * groups * 4;
      for (int i = threadIdx.x; i < groups * 4; i += kThreads) {
        CopyAsync16(staged_input + row * StagedInputUnits(groups) + i, source + i);
      }
    }
    EndCopyGroup();
    WaitForCopyGroups<0>();

    const uint4* inputs =
        staged_input + min(lane / 4, input.rows - 1) * StagedInputUnits(groups) + (warp * 4 + lane % 4) * 4;
    for (int step = 0; step * kStepGroups < groups; ++step, inputs += kStepGroups * 4) {
      WaitForCopyGroups<kStages - 2>();
      __syncthreads();
      if (step > 0) fill(step - 1 + kStages);
      if (step * kStepGroups + warp * 4 >= groups) continue;
      const Group rows[2] = {Group::Load(staged_row(step, lane / 4), kStepGroups, warp * 4 + lane % 4),
                             Group::Load(staged_row(step, lane / 4 + 8), kStepGroups, warp * 4 + lane % 4)};
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const uint4 values[1] = {inputs[word]};
        MultiplyWord(rows, word, values, sums);
      }
    }
  });
  const float2 total = SumOverWarps(sums);
  if (finishes) epilogue.Finish(prepared, total);
}

// For any shape. A block multiplies kSide tiles by kSide batches, straight from global memory.
// Grid: (blocks of input rows, blocks of weight rows).
template <int kSide>
__global__ void __launch_bounds__(kThreads) TiledKernel(Matrix input, const __grid_constant__ PackedMatrix weight,
                                                        const __grid_constant__ PlainEpilogue<__half> epilogue) {
  FollowLastKernel();
  const int lane = threadIdx.x % kWarpSize;
  const int groups = weight.cols / kGroupElements;
  const int first_row = blockIdx.x * kSide * 8;
  const int first_pair = blockIdx.y * kSide * 8 + lane / 4;
  const PackedSegment segment = weight.SegmentOf(epilogue.Columns(first_pair).x);

  float sums[kSide][kSide][4] = {};
  WithLayout(segment.layout, [&]<typename Group>(Group) {
    for (int first = threadIdx.x / kWarpSize * 4; first < groups; first += kStepGroups) {
      const int group = first + lane % 4;
      Group rows[kSide][2] = {};
#pragma unroll
      for (int tile = 0; tile < kSide; ++tile) {
        if (group >= groups) continue;
        const int2 columns = epilogue.Columns(first_pair + tile * 8);
        rows[tile][0] = Group::Load(Group::RowOf(segment, columns.x, weight.cols), groups, group);
        rows[tile][1] = Group::Load(Group::RowOf(segment, columns.y, weight.cols), groups, group);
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

#pragma unroll
  for (int tile = 0; tile < kSide; ++tile) {
    if (tile > 0) __syncthreads();
    const float2 total = SumOverWarps(sums[tile]);
    if (FinishedRow() >= kSide * 8 || first_row + FinishedRow() >= input.rows) continue;
    auto prepared = epilogue.Prepare(first_row + FinishedRow(), first_pair + tile * 8);
    epilogue.Fetch(prepared);
    epilogue.Finish(prepared, total);
  }
}

}  // namespace

bool SuitsFusedPackedLinear(int rows, int inputs) {
  constexpr int kMaxStagedElements =
      16 * 1024;  // With the ring, within the 99 KiB that every supported card gives a block.
  return rows <= 8 && rows * inputs <= kMaxStagedElements && inputs % (4 * kGroupElements) == 0;
}

void PackedLinear(Stream& stream, Matrix input, const PackedMatrix& weight, const LinearTargets& targets) {
  if (!SuitsFusedPackedLinear(input.rows, input.cols)) {
    const int side = input.rows <= 16 ? 1 : 4;
    const dim3 grid(CeilDiv(input.rows, side * 8), CeilDiv(weight.rows, side * 16));
    return stream.Launch(side == 1 ? TiledKernel<1> : TiledKernel<4>, {grid, kThreads}, input, weight,
                         {std::get<PlainTargets>(targets)});
  }
  size_t ring_bytes = 0;
  for (const PackedSegment& segment : std::span(weight.segments, weight.segment_count)) {
    ring_bytes = std::max<size_t>(ring_bytes, Stages(segment.layout) * 16 * StageRowBytes(segment.layout));
  }
  const size_t input_bytes = sizeof(uint4) * RoundUp(input.rows * StagedInputUnits(input.cols / kGroupElements), 8);
  WithEpilogue<__half>(targets, [&]<typename Epilogue>(const Epilogue& epilogue) {
    stream.Launch(StreamingKernel<Epilogue>, {dim3(CeilDiv(weight.rows, 16)), kThreads, input_bytes + ring_bytes},
                  input, weight, epilogue);
  });
}

}  // namespace rote::cuda
