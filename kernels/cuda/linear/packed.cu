#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cuda/linear/packed.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 128;

// Moves the low nibbles of 8 bytes to their places in a word: even bytes to the low half, odd ones to the high.
uint32_t GatherNibbles(uint64_t bytes) {
  const auto gather = [](uint64_t every_other) {
    every_other &= 0x000f000f000f000f;
    every_other |= every_other >> 12;
    return static_cast<uint32_t>((every_other & 0xff) | (every_other >> 24 & 0xff00));
  };
  return gather(bytes) | gather(bytes >> 8) << 16;
}

void PackGroup(const QuantisedGroup& group, const BlockFormat& format, Layout layout, int lane, std::byte* piece) {
  const int centre = IsAffine(layout) ? 0 : (1 << (CodeBits(layout) - 1)) - group.zero;
  std::array<uint8_t, kGroupElements> codes;
  for (int i = 0; i < kGroupElements; ++i) {
    codes[i] =
        static_cast<uint8_t>((format.levels != nullptr ? (*format.levels)[group.codes[i]] : group.codes[i]) + centre);
  }
  std::array<uint32_t, 4> low{}, high{};
  if (CodeBits(layout) == 8) {
    std::memcpy(low.data(), codes.data(), sizeof(low));
    std::memcpy(high.data(), &codes[sizeof(low)], sizeof(high));
  } else {
    for (int word = 0; word < 4; ++word) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, &codes[8 * word], sizeof(bytes));
      low[word] = GatherNibbles(bytes);
      if (CodeBits(layout) == 6) high[word / 2] |= GatherNibbles(bytes >> 4) << word % 2 * 2;
    }
  }
  const float second = IsAffine(layout) ? group.offset(0) : group.scales[1];
  const std::array numbers = {__float2half_rn(group.scales[0]), __float2half_rn(second)};
  const auto write_plane = [&](const void* entry, int bytes) {
    std::memcpy(piece + lane * bytes, entry, bytes);
    piece += kWarpSize * bytes;
  };
  write_plane(low.data(), sizeof(low));
  write_plane(high.data(), HighBytes(layout));
  write_plane(numbers.data(), NumberBytes(layout));
}

// In grids of (rows, slices of a row), calls `store(column, 8 elements)` for this thread's quarter of a group.
template <typename Store>
__device__ void DecodeEight(const PackedMatrix& weight, int row, const Store& store) {
  const int column = (blockIdx.y * kThreads + threadIdx.x) * 8;
  if (column >= weight.cols) return;
  const PackedSegment segment = weight.SegmentOf(row);
  WithLayout(segment.layout, [&]<typename Group>(Group) {
    const Group group = Group::Load(segment.Piece(row, column / kPieceColumns, weight.cols),
                                    row % kBandRows * kPieceGroups + column / kGroupElements % kPieceGroups);
    const int word = threadIdx.x % 4;
    store(column, uint4{group.Decode(word, 0), group.Decode(word, 1), group.Decode(word, 2), group.Decode(word, 3)});
  });
}

__global__ void DequantiseKernel(PackedMatrix weight, __half* output) {
  FollowLastKernel();
  DecodeEight(weight, blockIdx.x, [&](int column, uint4 values) {
    *reinterpret_cast<uint4*>(output + int64_t{blockIdx.x} * weight.cols + column) = values;
  });
}

__global__ void PackedEmbedKernel(PackedMatrix table, const int32_t* tokens, const int32_t* sampled, float scale,
                                  float* output) {
  FollowLastKernel();
  DecodeEight(table, TokenOfEntry(tokens[blockIdx.x], sampled), [&](int column, uint4 values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      output[int64_t{blockIdx.x} * table.cols + column + i] =
          scale * __half2float(reinterpret_cast<const __half*>(&values)[i]);
    }
  });
}

}  // namespace

Layout LayoutFor(const HostMatrix& matrix) {
  const int bits = GpuCodeBits(matrix);
  if (bits != 6) return bits == 4 ? Layout::kAffine4 : Layout::kCentred8;
  return FormatOf(matrix.dtype).layout.code_bits == 5 ? Layout::kAffine6 : Layout::kCentred6;
}

void PackRow(const HostMatrix& matrix, int row, int row_in_band, std::byte* band) {
  const BlockFormat& format = FormatOf(matrix.dtype);
  const Layout layout = LayoutFor(matrix);
  std::array<QuantisedGroup, kMaxBlockGroups> unpacked;
  for (int group = 0; group < matrix.cols / kGroupElements;) {
    const int count = Unpack(matrix, row, group * kGroupElements, unpacked);
    for (int i = 0; i < count; ++i, ++group) {
      PackGroup(unpacked[i], format, layout, row_in_band * kPieceGroups + group % kPieceGroups,
                band + group / kPieceGroups * PieceBytes(layout));
    }
  }
}

void Dequantise(Stream& stream, const PackedMatrix& weight, void* output) {
  stream.Launch(DequantiseKernel, {dim3(weight.rows, CeilDiv(weight.cols, kThreads * 8)), kThreads}, weight,
                static_cast<__half*>(output));
}

void Embed(Stream& stream, const PackedMatrix& table, const int32_t* tokens, const int32_t* sampled, float scale,
           Matrix output) {
  stream.Launch(PackedEmbedKernel, {dim3(output.rows, CeilDiv(table.cols, kThreads * 8)), kThreads}, table, tokens,
                sampled, scale, output.row<float>(0));
}

}  // namespace rote::cuda
