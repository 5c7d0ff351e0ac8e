#include "kernels/cuda/linear/packed_piece.cuh"
#include "kernels/cuda/linear/weight.cuh"
#include "kernels/cuda/ops/ops.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPieceThreads = 4;

__device__ int TokenOfEntry(int32_t entry, const int32_t* sampled) {
  return entry >= 0 ? entry : max(sampled[~entry], 0);
}

// Grid: (rows, slices of a row). A thread copies one element.
template <typename T>
__global__ void EmbedKernel(const T* table, const int32_t* tokens, const int32_t* sampled, float scale, int width,
                            float* output) {
  FollowLastKernel();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= width) return;
  const int64_t token = TokenOfEntry(tokens[blockIdx.x], sampled);
  output[int64_t{blockIdx.x} * width + column] = scale * static_cast<float>(table[token * width + column]);
}

// The same grid. Four threads decode a piece.
__global__ void PackedEmbedKernel(const __grid_constant__ WeightView table, const int32_t* tokens,
                                  const int32_t* sampled, float scale, float* output) {
  FollowLastKernel();
  const int piece = (blockIdx.y * kThreads + threadIdx.x) / kPieceThreads;
  if (piece >= table.pieces) return;
  const int token = TokenOfEntry(tokens[blockIdx.x], sampled);
  const int tile = token / kTileRows;
  int index = table.segment_count - 1;
  while (tile < table.segments[index].first_tile) --index;
  const Segment& segment = table.segments[index];
  const std::byte* band = segment.data + segment.Offset(tile - segment.first_tile, piece, table.pieces) +
                          token / kBandRows % 2 * (segment.piece_bytes / 2);
  WithLayout(segment.layout, [&](auto layout) {
    const PackedPiece<decltype(layout)::value> codes(band,
                                                     token % kBandRows * kPieceThreads + threadIdx.x % kPieceThreads);
#pragma unroll
    for (int i = 0; i < 2 * kPieceSteps; ++i) {
      const int column = piece * kPieceColumns + 8 * i + 2 * (threadIdx.x % kPieceThreads);
      if (column >= table.cols) break;
      const uint32_t pair = codes.Decode(i / 2, i % 2, segment.levels);
      *reinterpret_cast<float2*>(output + int64_t{blockIdx.x} * table.cols + column) = {
          scale * (kPackedUnit * __uint_as_float(pair << 16)),
          scale * (kPackedUnit * __uint_as_float(pair & 0xffff0000))};
    }
  });
}

// The same grid. A thread makes one element.
__global__ void BlendKernel(const float* table, const RowBlend* blends, int width, float* output) {
  FollowLastKernel();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= width) return;
  float sum = 0;
#pragma unroll
  for (const auto [row, weight] : blends[blockIdx.x].terms) sum = fmaf(table[row * width + column], weight, sum);
  output[int64_t{blockIdx.x} * width + column] = sum;
}

}  // namespace

void Blend(Stream& stream, const float* table, const RowBlend* blends, Matrix output) {
  stream.Launch(BlendKernel, {dim3(output.rows, CeilDiv(output.cols, kThreads)), kThreads}, table, blends, output.cols,
                output.row<float>(0));
}

void Embed(Stream& stream, const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
           Matrix output) {
  const CudaWeight& weight = Own(table);
  if (weight.storage == Storage::kPacked) {
    const dim3 grid(output.rows, CeilDiv(weight.view.pieces * kPieceThreads, kThreads));
    return stream.Launch(PackedEmbedKernel, {grid, kThreads}, weight.view, tokens, sampled, scale,
                         output.row<float>(0));
  }
  WithType(weight.activations, [&]<typename T>(T) {
    stream.Launch(EmbedKernel<T>, {dim3(output.rows, CeilDiv(output.cols, kThreads)), kThreads},
                  weight.row_major().row<T>(0), tokens, sampled, scale, output.cols, output.row<float>(0));
  });
}

}  // namespace rote::cuda
