// Vector code that the ops share. Highway includes this once per target, hence the toggling guard.
#if defined(ROTE_KERNELS_CPU_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_KERNELS_CPU_VECTORS_INL_H_
#undef ROTE_KERNELS_CPU_VECTORS_INL_H_
#else
#define ROTE_KERNELS_CPU_VECTORS_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cstddef>

#include "kernels/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int kLanes = hn::MaxLanes(kFloats);

using FourFloats = hn::FixedTag<float, 4>;
using Quad = hn::Vec<FourFloats>;
inline constexpr FourFloats kFourFloats;

// A tile's sums fill the registers, less those that its operands need. Its shape never changes a result.
inline constexpr int kTileRows = kLanes == 16 || HWY_ARCH_ARM_A64 ? 6 : 3;
inline constexpr int kTileCols = 4;

// Load and store the first `count` lanes, or all if there are fewer. The other lanes load as zero.
HWY_INLINE Vector LoadUpTo(const float* from, int count) {
  return count >= kLanes ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}

HWY_INLINE void StoreUpTo(Vector vector, float* to, int count) {
  if (count >= kLanes) return hn::StoreU(vector, kFloats, to);
  hn::StoreN(vector, kFloats, to, count);
}

// LoadUpTo for elements [first, first + count) of a stored row: all that the ops know of floating-point formats. It
// loads bytes, as a file may put a tensor at any address.
template <DType kType>
HWY_INLINE Vector DecodeUpTo(const std::byte* row, int first, int count) {
  const hn::FixedTag<uint8_t, kLanes * SizeOf(kType)> bytes;
  const auto* from = reinterpret_cast<const uint8_t*>(row) + first * SizeOf(kType);
  const auto raw = count >= kLanes ? hn::LoadU(bytes, from) : hn::LoadN(bytes, from, count * SizeOf(kType));
  if constexpr (kType == DType::kF32) {
    return hn::BitCast(kFloats, raw);
  } else if constexpr (kType == DType::kF16) {
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), raw));
  } else {
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::bfloat16_t, Floats>(), raw));
  }
}

// exp(x) for x <= 0. Unlike Highway's it keeps NaN, so that a fault reaches the logits, and it gives no subnormals,
// which some CPUs multiply slowly.
HWY_INLINE Vector ExpOfNonPositive(Vector x) {
  const Vector result = hn::IfThenElseZero(hn::Gt(x, hn::Set(kFloats, -64.0F)), hn::Exp(kFloats, x));
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

// Written with exp(-|x|), which cannot overflow.
HWY_INLINE Vector Sigmoid(Vector x) {
  const Vector one = hn::Set(kFloats, 1.0F);
  const Vector decay = ExpOfNonPositive(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::IsNegative(x), decay, one), hn::Add(one, decay));
}

// cap · tanh(x / cap). It keeps NaN, which Highway's tanh may not.
HWY_INLINE Vector SoftCapped(Vector x, float cap) {
  const Vector capped = hn::Mul(hn::Tanh(kFloats, hn::Mul(x, hn::Set(kFloats, 1 / cap))), hn::Set(kFloats, cap));
  return hn::IfThenElse(hn::IsNaN(x), x, capped);
}

template <typename Tag>
HWY_INLINE Quad AddQuads(Tag /*tag*/, hn::Vec<Tag> quads) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return quads;
  } else {
    const hn::Half<Tag> half;
    return AddQuads(half, hn::Add(hn::LowerHalf(half, quads), hn::UpperHalf(half, quads)));
  }
}

// Lane i is the sum of the lanes of sums[i]. All four are added in the same order.
HWY_INLINE Quad SumEach(const std::array<Vector, kTileCols>& sums) {
  const hn::Repartition<uint64_t, Floats> pairs;
  const auto first = hn::BitCast(
      pairs, hn::Add(hn::InterleaveLower(kFloats, sums[0], sums[1]), hn::InterleaveUpper(kFloats, sums[0], sums[1])));
  const auto second = hn::BitCast(
      pairs, hn::Add(hn::InterleaveLower(kFloats, sums[2], sums[3]), hn::InterleaveUpper(kFloats, sums[2], sums[3])));
  return AddQuads(kFloats, hn::Add(hn::BitCast(kFloats, hn::InterleaveLower(pairs, first, second)),
                                   hn::BitCast(kFloats, hn::InterleaveUpper(pairs, first, second))));
}

template <int kRows>
using TileSums = std::array<std::array<Vector, kTileCols>, kRows>;
using TileCols = std::array<const std::byte*, kTileCols>;

template <int kRows>
HWY_INLINE void AddOuterProduct(const std::array<Vector, kRows>& left, Vector right, int col, TileSums<kRows>& sums) {
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) sums[row][col] = hn::MulAdd(left[row], right, sums[row][col]);
}

template <DType kType, int kRows>
HWY_INLINE void AddProducts(const std::array<const float*, kRows>& rows, const TileCols& cols, int first, int count,
                            TileSums<kRows>& sums) {
  std::array<Vector, kRows> left;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) left[row] = LoadUpTo(rows[row] + first, count);
  HWY_UNROLL(4)
  for (int col = 0; col < kTileCols; ++col) {
    AddOuterProduct<kRows>(left, DecodeUpTo<kType>(cols[col], first, count), col, sums);
  }
}

// Lane c of result r is rows[r] · cols[c] over `depth` elements. Element i goes to lane i % kLanes of a running sum, so
// the order of additions depends on `depth` alone. A kPrefetch tile asks for the bytes `ahead` of those it reads.
template <DType kType, int kRows, bool kPrefetch = false>
HWY_INLINE std::array<Quad, kRows> DotTile(const std::array<const float*, kRows>& rows, const TileCols& cols, int depth,
                                           ptrdiff_t ahead = 0) {
  TileSums<kRows> sums;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    sums[row] = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats)};
  }
  int first = 0;
  for (; first + kLanes <= depth; first += kLanes) {
    if constexpr (kPrefetch) {
      HWY_UNROLL(4)
      for (int col = 0; col < kTileCols; ++col) hwy::Prefetch(cols[col] + first * SizeOf(kType) + ahead);
    }
    AddProducts<kType, kRows>(rows, cols, first, kLanes, sums);
  }
  if (first < depth) AddProducts<kType, kRows>(rows, cols, first, depth - first, sums);
  std::array<Quad, kRows> dots;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) dots[row] = SumEach(sums[row]);
  return dots;
}

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // ROTE_KERNELS_CPU_VECTORS_INL_H_
