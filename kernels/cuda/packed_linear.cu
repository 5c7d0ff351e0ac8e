#include "kernels/cuda/epilogues.cuh"
#include "kernels/cuda/packed.cuh"

namespace rote::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kStepGroups = 4 * kWarps;

// Loads return in order, so an input read from global memory would wait for the weights that were asked for before it.
// `staged` is [rows, 4 words, groups], with padding between rows.
__device__ void StageInput(const uint4* input, int rows, int groups, uint4* staged) {
  for (int row = 0; row < rows; ++row) {
    for (int i = threadIdx.x; i < groups * 4; i += kWarps * kWarpSize) {
      CopyAsync16(staged + row * (groups + 1) * 4 + i % 4 * groups + i / 4, input + row * groups * 4 + i);
    }
  }
  EndCopyGroup();
  WaitForCopyGroups<0>();
  __syncthreads();
}

// A block multiplies kTiles tiles of 16 weight rows by kBatches batches of 8 input rows. In each step lane (g, t) of
// warp w takes group 4w + t of rows g and g + 8, decodes it in registers, and feeds it to the tensor cores with the
// same 32 columns of input row g: a product does not care in which order its operands agree to list columns. The warps'
// sums are then added in order, so a row's result is the same in every form of this kernel. The first steps'
// weights are loaded before the last kernel has ended. Grid: (blocks of input rows, blocks of weight rows).
template <int kTiles, int kBatches, bool kStaged, typename Epilogue>
__global__ void __launch_bounds__(kWarps* kWarpSize, kTiles == 1 ? 3 : 1)
    PackedLinearKernel(Matrix input, const __grid_constant__ PackedMatrix weight,
                       const __grid_constant__ Epilogue epilogue) {
  constexpr int kAhead = kTiles == 1 ? 4 : 1;
  extern __shared__ uint4 staged_input[];
  __shared__ float4 warp_sums[kWarps][kBatches][kWarpSize];
  LetNextKernelStart();
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int groups = weight.cols / kGroupElements;
  const int first_row = blockIdx.x * kBatches * 8;
  const int first_pair = blockIdx.y * kTiles * 8 + lane / 4;
  const auto* all_inputs = static_cast<const uint4*>(input.data);
  const PackedSegment segment = weight.SegmentOf(epilogue.Columns(first_pair).x);

  // Warps 2b and 2b + 1 finish batch b: the even and the odd input rows.
  const int finished_row = first_row + warp / 2 * 8 + lane % 4 * 2 + warp % 2;
  const bool finishes = warp < 2 * kBatches && finished_row < input.rows;
  typename Epilogue::Prepared prepared{};

  float sums[kTiles][kBatches][4] = {};
  WithLayout(segment.layout, [&]<typename Group>(Group) {
    const std::byte* rows[kTiles][2];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int2 columns = epilogue.Columns(first_pair + tile * 8);
      rows[tile][0] = Group::RowOf(segment, columns.x, weight.cols);
      rows[tile][1] = Group::RowOf(segment, columns.y, weight.cols);
    }
    const auto load = [&](Group(&to)[kTiles][2], int group) {
#pragma unroll
      for (int i = 0; i < kTiles * 2; ++i)
        to[i / 2][i % 2] = group < groups ? Group::Load(rows[i / 2][i % 2], groups, group) : Group{};
    };
    const auto multiply = [&](const Group(&weights)[kTiles][2], int group) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        uint4 inputs[kBatches] = {};
#pragma unroll
        for (int batch = 0; batch < kBatches; ++batch) {
          const int row = first_row + batch * 8 + lane / 4;
          if (row < input.rows && group < groups) {
            inputs[batch] = kStaged ? staged_input[row * (groups + 1) * 4 + word * groups + group]
                                    : all_inputs[(int64_t{row} * groups + group) * 4 + word];
          }
        }
#pragma unroll
        for (int i = 0; i < kTiles * 2; ++i) {
          const Group(&tile)[2] = weights[i / 2];
          const int pair = i % 2 * 2;
          const uint32_t decoded[4] = {tile[0].Decode(word, pair), tile[1].Decode(word, pair),
                                       tile[0].Decode(word, pair + 1), tile[1].Decode(word, pair + 1)};
#pragma unroll
          for (int batch = 0; batch < kBatches; ++batch) {
            const uint4& values = inputs[batch];
            Mma<__half>(sums[i / 2][batch], decoded, pair == 0 ? values.x : values.z, pair == 0 ? values.y : values.w);
          }
        }
      }
    };

    // Wider codes take more registers and keep more bytes in flight per step.
    constexpr int kSteps = std::is_same_v<Group, PackedGroup<Layout::kAffine4>> ? kAhead : CeilDiv(kAhead, 2);
    Group ahead[kSteps][kTiles][2];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) load(ahead[step], step * kStepGroups + warp * 4 + lane % 4);
    if (kTiles == 1 && finishes) prepared = epilogue.Prepare(finished_row, first_pair);
    WaitForLastKernel();
    if (kTiles == 1 && finishes) epilogue.Fetch(prepared);
    if constexpr (kStaged) StageInput(all_inputs, input.rows, groups, staged_input);
    for (int first = warp * 4; first < groups; first += kSteps * kStepGroups) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (first + step * kStepGroups >= groups) break;
        const int group = first + step * kStepGroups + lane % 4;
        multiply(ahead[step], group);
        load(ahead[step], group + kSteps * kStepGroups);
      }
    }
  });

#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    if (tile > 0) __syncthreads();
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      const float(&sum)[4] = sums[tile][batch];
      warp_sums[warp][batch][lane] = {sum[0], sum[2], sum[1], sum[3]};
    }
    __syncthreads();
    if (!finishes) continue;
    float2 total{};
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      const float2 part = reinterpret_cast<const float2*>(&warp_sums[other][warp / 2][lane])[warp % 2];
      total = {total.x + part.x, total.y + part.y};
    }
    if (kTiles > 1) {
      prepared = epilogue.Prepare(finished_row, first_pair + tile * 8);
      epilogue.Fetch(prepared);
    }
    epilogue.Finish(prepared, total);
  }
}

template <int kTiles, int kBatches, bool kStaged, typename Epilogue>
void Launch(Stream& stream, Matrix input, const PackedMatrix& weight, const Epilogue& epilogue) {
  const dim3 grid(CeilDiv(input.rows, kBatches * 8), CeilDiv(weight.rows, kTiles * 16));
  stream.Launch(PackedLinearKernel<kTiles, kBatches, kStaged, Epilogue>,
                {grid, kWarps * kWarpSize, kStaged ? sizeof(__half) * input.rows * (input.cols + kGroupElements) : 0,
                 /*needs_l1_cache=*/!kStaged},
                input, weight, epilogue);
}

}  // namespace

bool SuitsFusedPackedLinear(int rows, int inputs) {
  constexpr int kMaxStagedElements = 32 * 1024;
  return rows <= 8 && rows * inputs <= kMaxStagedElements;
}

void PackedLinear(Stream& stream, Matrix input, const PackedMatrix& weight, const LinearTargets& targets) {
  if (SuitsFusedPackedLinear(input.rows, input.cols)) {
    return WithEpilogue<__half>(targets,
                                [&](const auto& epilogue) { Launch<1, 1, true>(stream, input, weight, epilogue); });
  }
  const PlainEpilogue<__half> epilogue{std::get<PlainTargets>(targets)};
  input.rows <= 16 ? Launch<1, 1, false>(stream, input, weight, epilogue)
                   : Launch<4, 4, false>(stream, input, weight, epilogue);
}

}  // namespace rote::cuda
