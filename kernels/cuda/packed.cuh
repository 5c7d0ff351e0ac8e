#ifndef ROTE_KERNELS_CUDA_PACKED_CUH_
#define ROTE_KERNELS_CUDA_PACKED_CUH_

#include <cuda_fp16.h>

#include "kernels/cuda/ops.cuh"
#include "kernels/quantised.h"

// Quantised weights on the device. Every file format is repacked to one of four layouts, which decode to f16.
namespace rote::cuda {

// A group of 32 elements has unsigned codes and two f16 numbers. Affine: element = code · first + second. Centred:
// element = (code - half the range) · first in the group's first half, and · second in the other.
enum class Layout : uint8_t { kAffine4, kAffine6, kCentred6, kCentred8 };

__host__ __device__ constexpr int CodeBits(Layout layout) {
  return layout == Layout::kAffine4 ? 4 : layout == Layout::kCentred8 ? 8 : 6;
}

// A row is three planes, each with an entry for every group:
//   16 bytes: word w has the low nibbles of elements 8w..8w+7, element 8w + 2i + h at bit 4i + 16h
//   the high bits. For 8-bit codes, nibbles again. For 6-bit codes 8 bytes: word w / 2 has them at bit 4i + 16h + 2(w %
//   2) 4 bytes: the two numbers
// So a shift and a mask give two neighbouring elements as one f16 pair.
__host__ __device__ constexpr int HighBytes(Layout layout) { return (CodeBits(layout) - 4) * 4; }
__host__ __device__ constexpr int PackedRowBytes(Layout layout, int inputs) {
  return RoundUp(inputs / kGroupElements * (20 + HighBytes(layout)), 32);
}

Layout LayoutFor(DType quantised);
void PackRow(const std::byte* blocks, DType quantised, int inputs, std::byte* packed);

// Consecutive rows in one layout.
struct PackedSegment {
  const std::byte* data = nullptr;
  int first_row = 0;
  Layout layout = Layout::kAffine4;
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
  static constexpr Layout kOwnLayout = kLayout;
  uint4 low;
  uint4 high;
  __half2 numbers;

  __device__ static const std::byte* RowOf(PackedSegment segment, int row, int inputs) {
    return segment.data + int64_t{row - segment.first_row} * PackedRowBytes(kLayout, inputs);
  }

  __device__ static PackedGroup Load(const std::byte* row, int groups, int group) {
    PackedGroup loaded{.low = reinterpret_cast<const uint4*>(row)[group]};
    if constexpr (CodeBits(kLayout) == 8) loaded.high = reinterpret_cast<const uint4*>(row)[groups + group];
    if constexpr (CodeBits(kLayout) == 6) {
      const uint2 pairs = reinterpret_cast<const uint2*>(row)[2 * groups + group];
      loaded.high = {pairs.x, pairs.x >> 2, pairs.y, pairs.y >> 2};
    }
    loaded.numbers = reinterpret_cast<const __half2*>(row + (16 + HighBytes(kLayout)) * groups)[group];
    return loaded;
  }

  // Elements 8 · word + 2 · pair and the next. A code in the low bits of the f16 1024 adds itself to it.
  __device__ uint32_t Decode(int word, int pair) const {
    constexpr uint32_t kPairOf1024 = 0x64006400;
    constexpr bool kAffine = kLayout == Layout::kAffine4 || kLayout == Layout::kAffine6;
    const auto word_of = [&](uint4 words) {
      return word == 0 ? words.x : word == 1 ? words.y : word == 2 ? words.z : words.w;
    };
    const auto as_halves = [](uint32_t bits) { return reinterpret_cast<const __half2&>(bits); };
    __half2 codes;
    if (CodeBits(kLayout) == 4 && pair % 2 == 1) {
      // Left where it is, an odd nibble counts 16 times, which saves a shift.
      codes = __hfma2(as_halves(Merge(word_of(low) >> (pair - 1) * 4, 0x00f000f0, kPairOf1024)),
                      __float2half2_rn(1.0F / 16), __float2half2_rn(-64));
    } else {
      uint32_t bits = Merge(word_of(low) >> pair * 4, 0x000f000f, kPairOf1024);
      if constexpr (CodeBits(kLayout) > 4) {
        const uint32_t high_bits = pair == 0 ? word_of(high) << 4 : word_of(high) >> (pair - 1) * 4;
        bits = Merge(high_bits, CodeBits(kLayout) == 8 ? 0x00f000f0 : 0x00300030, bits);
      }
      codes = __hsub2_rn(as_halves(bits), __float2half2_rn(1024 + (kAffine ? 0 : 1 << (CodeBits(kLayout) - 1))));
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

// Multiplies f16 rows straight from the packed form. Targets must be plain unless the input suits fusion.
void PackedLinear(Stream& stream, Matrix input, const PackedMatrix& weight, const LinearTargets& targets);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_PACKED_CUH_
