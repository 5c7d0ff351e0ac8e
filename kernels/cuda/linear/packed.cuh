#ifndef ROTE_KERNELS_CUDA_LINEAR_PACKED_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PACKED_CUH_

#include <cuda_fp16.h>

#include "kernels/cuda/ops/ops.cuh"
#include "kernels/quant/quantised.h"

// Quantised weights on the device. They are repacked to one of four layouts, which decode to f16.
namespace rote::cuda {

// A group of 32 elements has unsigned codes and two f16 numbers. Affine: element = code · first + second. Centred:
// element = (code - half the range) · first in the group's first half, and · second in the other. With 8-bit codes the
// two numbers are equal, and one is stored.
enum class Layout : uint8_t { kAffine4, kAffine6, kCentred6, kCentred8 };

__host__ __device__ constexpr int CodeBits(Layout layout) {
  return layout == Layout::kAffine4 ? 4 : layout == Layout::kCentred8 ? 8 : 6;
}

__host__ __device__ constexpr bool IsAffine(Layout layout) {
  return layout == Layout::kAffine4 || layout == Layout::kAffine6;
}

// Rows are stored in bands of 8, and a band in pieces of 128 columns, padded with zeros. A piece has one group for each
// lane of a warp: lane 4g + t has group t of row g. It is three planes, each with an entry for every lane:
//   16 bytes       word w has the low nibbles of elements 8w..8w+7, element 8w + 2i + h at bit 4i + 16h
//   0 or 8 bytes   word w / 2 has the two high bits of those elements, at bit 4i + 16h + 2(w % 2)
//   the numbers
// So a shift and a mask give two neighbouring elements as one f16 pair. 8-bit codes are plain bytes, 16 to a plane.
inline constexpr int kBandRows = 8;
inline constexpr int kPieceGroups = 4;
static_assert(kPieceGroups * kGroupElements == kPieceColumns);

__host__ __device__ constexpr int HighBytes(Layout layout) { return (CodeBits(layout) - 4) * 4; }
__host__ __device__ constexpr int NumberBytes(Layout layout) { return layout == Layout::kCentred8 ? 2 : 4; }
__host__ __device__ constexpr int PieceBytes(Layout layout) {
  return kBandRows * kPieceGroups * (16 + HighBytes(layout) + NumberBytes(layout));
}
__host__ __device__ constexpr int BandBytes(Layout layout, int inputs) {
  return CeilDiv(inputs, kPieceColumns) * PieceBytes(layout);
}

// Of a matrix whose GpuCodeBits is not 0.
Layout LayoutFor(const HostMatrix& matrix);
void PackRow(const HostMatrix& matrix, int row, int row_in_band, std::byte* band);

// Consecutive rows in one layout.
struct PackedSegment {
  const std::byte* data = nullptr;
  int first_row = 0;
  Layout layout = Layout::kAffine4;

  __device__ const std::byte* Piece(int row, int piece, int inputs) const {
    return data + int64_t{(row - first_row) / kBandRows} * BandBytes(layout, inputs) + piece * PieceBytes(layout);
  }
};

struct PackedMatrix {
  static constexpr int kMaxSegments = 3;
  static constexpr int kSegmentRowMultiple = 64;  // So that no block of a kernel meets two layouts.

  int rows = 0;
  int cols = 0;
  int segment_count = 0;
  PackedSegment segments[kMaxSegments];

  __device__ PackedSegment SegmentOf(int row) const {
    PackedSegment segment = segments[0];
#pragma unroll
    for (int i = 1; i < kMaxSegments; ++i) {
      if (i < segment_count && row >= segments[i].first_row) segment = segments[i];
    }
    return segment;
  }
};

template <Layout kLayout>
struct PackedGroup {
  uint4 low;
  uint4 high;
  __half2 numbers;

  __device__ static PackedGroup Load(const std::byte* piece, int lane) {
    constexpr int kLanes = kBandRows * kPieceGroups;
    const std::byte* high_plane = piece + kLanes * 16;
    const std::byte* number_plane = high_plane + kLanes * HighBytes(kLayout);
    PackedGroup loaded{.low = reinterpret_cast<const uint4*>(piece)[lane]};
    if constexpr (CodeBits(kLayout) == 8) {
      loaded.high = reinterpret_cast<const uint4*>(high_plane)[lane];
      loaded.numbers = __half2half2(reinterpret_cast<const __half*>(number_plane)[lane]);
    } else {
      loaded.numbers = reinterpret_cast<const __half2*>(number_plane)[lane];
    }
    if constexpr (CodeBits(kLayout) == 6) {
      const uint2 pairs = reinterpret_cast<const uint2*>(high_plane)[lane];
      loaded.high = {pairs.x, pairs.x >> 2, pairs.y, pairs.y >> 2};
    }
    return loaded;
  }

  // Elements 8 · word + 2 · pair and the next. A code in the low bits of the f16 1024 adds itself to it.
  __device__ uint32_t Decode(int word, int pair) const {
    constexpr uint32_t kPairOf1024 = 0x64006400;
    constexpr bool kAffine = IsAffine(kLayout);
    const auto word_of = [](uint4 words, int i) {
      return i == 0 ? words.x : i == 1 ? words.y : i == 2 ? words.z : words.w;
    };
    const auto as_halves = [](uint32_t bits) { return reinterpret_cast<const __half2&>(bits); };
    const __half2 offset = __float2half2_rn(1024 + (kAffine ? 0 : 1 << (CodeBits(kLayout) - 1)));
    __half2 codes;
    if constexpr (CodeBits(kLayout) == 8) {
      const uint32_t bytes = word_of(word < 2 ? low : high, word % 2 * 2 + pair / 2);
      codes = __hsub2_rn(as_halves(__byte_perm(bytes, kPairOf1024, pair % 2 == 0 ? 0x5150 : 0x5352)), offset);
    } else if (CodeBits(kLayout) == 4 && pair % 2 == 1) {
      // Left where it is, an odd nibble counts 16 times, which saves a shift.
      codes = __hfma2(as_halves(Merge(word_of(low, word) >> (pair - 1) * 4, 0x00f000f0, kPairOf1024)),
                      __float2half2_rn(1.0F / 16), __float2half2_rn(-64));
    } else {
      uint32_t bits = Merge(word_of(low, word) >> pair * 4, 0x000f000f, kPairOf1024);
      if constexpr (CodeBits(kLayout) == 6) {
        bits = Merge(pair == 0 ? word_of(high, word) << 4 : word_of(high, word) >> (pair - 1) * 4, 0x00300030, bits);
      }
      codes = __hsub2_rn(as_halves(bits), offset);
    }
    const __half2 values = kAffine ? __hfma2(codes, __low2half2(numbers), __high2half2(numbers))
                                   : __hmul2_rn(codes, word < 2 ? __low2half2(numbers) : __high2half2(numbers));
    return reinterpret_cast<const uint32_t&>(values);
  }

  // (bits & mask) | rest, in the one instruction that the compiler does not find when both are constants.
  __device__ static uint32_t Merge(uint32_t bits, uint32_t mask, uint32_t rest) {
    uint32_t merged;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(merged) : "r"(bits), "r"(mask), "r"(rest));
    return merged;
  }
};

// Calls `function` with an empty PackedGroup of that layout.
template <typename Function>
__device__ void WithLayout(Layout layout, const Function& function) {
  if (layout == Layout::kAffine4) return function(PackedGroup<Layout::kAffine4>{});
  if (layout == Layout::kAffine6) return function(PackedGroup<Layout::kAffine6>{});
  if (layout == Layout::kCentred6) return function(PackedGroup<Layout::kCentred6>{});
  function(PackedGroup<Layout::kCentred8>{});
}

// Writes the whole matrix as f16.
void Dequantise(Stream& stream, const PackedMatrix& weight, void* output);

void Embed(Stream& stream, const PackedMatrix& table, const int32_t* tokens, const int32_t* sampled, float scale,
           Matrix output);

bool SuitsFusedPackedLinear(int rows, int inputs);

// Multiplies f16 rows straight from the packed form. Unless they suit fusion, there is no norm and targets are plain.
void PackedLinear(Stream& stream, const FusedInput& input, const PackedMatrix& weight, const LinearTargets& targets);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PACKED_CUH_
