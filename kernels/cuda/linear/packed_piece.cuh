#ifndef ROTE_KERNELS_CUDA_LINEAR_PACKED_PIECE_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PACKED_PIECE_CUH_

#include "kernels/cuda/runtime/primitives.cuh"
#include "kernels/quant/quantised.h"

// Quantised weights on the device, which lanes decode straight into bf16 tensor-core operands.
//
// Rows are stored in bands of 8, and a band in pieces of 128 columns, padded with zeros. A piece is 8 steps of 16
// columns. Of each step, lane 4g + t of a warp holds a quad of row g: columns 2t, 2t + 8, 2t + 1 and 2t + 9, or for a
// table the same in rising order. A piece has the first four words of PackQuads for each lane, then the other words,
// then for each row its scales and its offsets.
//
// A code in the low bits of a bf16 is a subnormal, 2^-133 times the code. Scales are stored large enough to make up for
// most of that, so decoding is one mask and one multiply-add, and gives the weight divided by kPackedUnit.
namespace rote::cuda {

inline constexpr int kBandRows = 8;
inline constexpr int kPieceSteps = 8;
inline constexpr float kPackedUnit = 0x1p32F;

constexpr int BandPieceBytes(PackedLayout layout) { return kBandRows * layout.bytes(kPieceColumns); }

// Writes a row into its band's pieces, which start as zeros and lie `stride` bytes apart.
void PackRow(const HostMatrix& matrix, int row, int row_in_band, std::byte* pieces, int stride);

// One lane's share of a band's piece.
template <int kIndex>
class PackedPiece {
 public:
  static constexpr int kBytes = BandPieceBytes(kPackedLayouts[kIndex]);

  __device__ PackedPiece(const std::byte* piece, int lane) {
    constexpr int kFirstWords = kBits < 4 ? kBits : 4;
    LoadWords<kFirstWords>(words_, piece, lane);
    if constexpr (kBits > 4) LoadWords<kBits - 4>(words_ + 4, piece + kWarpSize * 16, lane);
    const std::byte* numbers = piece + kWarpSize * 4 * kBits;
    if constexpr (kSpans == 1 && !kHasOffsets) {
      numbers_[0] = reinterpret_cast<const uint16_t*>(numbers)[lane / 4];
    } else {
      LoadWords<kNumberWords>(numbers_, numbers, lane / 4);
    }
  }

  // The step's columns 2t and 2t + 1, or with `pair` 1 the two that are 8 further on.
  __device__ uint32_t Decode(int step, int pair, uint4 levels) const {
    constexpr uint32_t kEachHalf = 0x00010001;
    uint32_t word = words_[step * kLow / 8];
    int rise = step * kLow % 8;  // Codes that are left where they are count 2^rise times.
    uint32_t codes;
    if constexpr (kLevels == Levels::kE4M3) {
      codes = (pair == 0 ? word << 8 : word) & 0x80008000;
      codes |= (pair == 0 ? word << 4 : word >> 4) & 0x07f007f0;
    } else if constexpr (kLevels == Levels::kTable) {
      const uint32_t indices = (word & 0x77777777) >> 16 * pair;
      const uint32_t choices = (0x32103210 | (word & 0x88888888) >> 1) >> 16 * pair;
      word = Permute(Permute(levels.x, levels.y, indices), Permute(levels.z, levels.w, indices), choices);
      codes = Permute(word, 0, step % 2 == 0 ? 0x4240 : 0x4341);
      rise = 0;
    } else if constexpr (kHigh > 0) {
      const uint32_t high = words_[kLow + step * kHigh / 8];
      const int shift = kLow - step * kHigh % 8;
      word = word >> rise & kEachByte * ((1 << kLow) - 1);
      word |= (shift >= 0 ? high << shift : high >> -shift) & kEachByte * ((1 << kBits) - (1 << kLow));
      codes = Permute(word, 0, pair == 0 ? 0x4240 : 0x4341);
      rise = 0;
    } else if constexpr (kLow == 8) {
      codes = Permute(word, 0, pair == 0 ? 0x4240 : 0x4341);
    } else {
      codes = word >> 8 * pair & kEachHalf * (((1 << kLow) - 1) << rise);
    }

    // Two scales share a word, so these products serve two spans each.
    const int span = step * kSpans / kPieceSteps;
    const uint32_t scales = numbers_[span / 2];
    const uint32_t lowered = rise == 0 ? scales : Multiply(scales, kEachHalf * ((127 - rise) << 7));
    if constexpr (kLevels == Levels::kE4M3) return Multiply(codes, Both(lowered, span % 2));
    constexpr uint32_t kCentre = kLevels == Levels::kTable ? 128 : 1 << (kBits - 1);
    const uint32_t offset = kHasOffsets ? Both(numbers_[(kSpans + span) / 2 % kNumberWords], (kSpans + span) % 2)
                                        : Both(Multiply(scales, kEachHalf * (0x8000 | kCentre)), span % 2);
    return MultiplyAdd(codes, Both(lowered, span % 2), offset);
  }

 private:
  static constexpr int kBits = kPackedLayouts[kIndex].code_bits;
  static constexpr int kLow = kPackedLayouts[kIndex].low_bits();
  static constexpr int kHigh = kBits - kLow;
  static constexpr int kSpans = kPieceColumns / kPackedLayouts[kIndex].span;
  static constexpr bool kHasOffsets = kPackedLayouts[kIndex].has_offsets;
  static constexpr Levels kLevels = kPackedLayouts[kIndex].levels;
  static constexpr int kNumberWords = CeilDiv(kPackedLayouts[kIndex].number_bytes(kPieceColumns), 4);

  template <int kCount>
  __device__ static void LoadWords(uint32_t* to, const std::byte* plane, int index) {
    constexpr int kAtOnce = kCount % 4 == 0 ? 4 : kCount % 2 == 0 ? 2 : 1;
#pragma unroll
    for (int i = 0; i < kCount; i += kAtOnce) {
      const auto loaded = Pack<uint32_t, kAtOnce>::Load(reinterpret_cast<const uint32_t*>(plane) + index * kCount + i);
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) to[i + j] = loaded.at[j];
    }
  }

  // Unlike __byte_perm, it does not mask its selectors first.
  __device__ static uint32_t Permute(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
    return bytes;
  }

  __device__ static uint32_t Both(uint32_t pair, int half) {
    const auto& halves = reinterpret_cast<const __nv_bfloat162&>(pair);
    const __nv_bfloat162 both = half == 0 ? __low2bfloat162(halves) : __high2bfloat162(halves);
    return reinterpret_cast<const uint32_t&>(both);
  }

  __device__ static uint32_t MultiplyAdd(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
  }

  __device__ static uint32_t Multiply(uint32_t a, uint32_t b) { return MultiplyAdd(a, b, 0x80008000); }

  uint32_t words_[kBits];
  uint32_t numbers_[kNumberWords];
};

// The same of a tile's two bands.
template <int kIndex>
class PackedTilePiece {
 public:
  static constexpr int kBytes = 2 * PackedPiece<kIndex>::kBytes;

  __device__ PackedTilePiece(const std::byte* piece, int lane)
      : first_(piece, lane), second_(piece + kBytes / 2, lane) {}

  __device__ void Decode(int step, uint4 levels, uint32_t (&operand)[4]) const {
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      operand[2 * pair] = first_.Decode(step, pair, levels);
      operand[2 * pair + 1] = second_.Decode(step, pair, levels);
    }
  }

 private:
  PackedPiece<kIndex> first_;
  PackedPiece<kIndex> second_;
};

inline constexpr int kPackedLayoutCount = kPackedLayouts.size();

// Calls `function` with a std::integral_constant of `layout`.
template <int kFirst = 0, int kEnd = kPackedLayoutCount, typename Function>
__device__ __forceinline__ void WithLayout(int layout, const Function& function) {
  if constexpr (kFirst + 1 == kEnd) {
    function(std::integral_constant<int, kFirst>());
  } else {
    constexpr int kMiddle = (kFirst + kEnd) / 2;
    layout < kMiddle ? WithLayout<kFirst, kMiddle>(layout, function) : WithLayout<kMiddle, kEnd>(layout, function);
  }
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PACKED_PIECE_CUH_
