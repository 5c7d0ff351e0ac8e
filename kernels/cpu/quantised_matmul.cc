// output = input Wᵀ for W's packed tiles. The input is rounded to int8 with a scale for each group of 32. A group's
// products are summed exactly in integers, and a row adds its groups in order, so its bits depend on no other row.
// Codes are unpacked in registers, once for up to kMaxRows input rows.

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"
#include "kernels/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantised_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Floats> kInts;
constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr hn::Repartition<int16_t, Floats> kShorts;
constexpr hn::Repartition<int8_t, Floats> kSignedBytes;
constexpr hn::Repartition<uint8_t, Floats> kBytes;
using Ints = hn::Vec<decltype(kInts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

// x86 before VNNI multiplies bytes only in pairs, into sums of 16 bits.
constexpr bool kMultipliesPairs = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;
constexpr int kMaxRows = kLanes == 16 || HWY_ARCH_ARM_A64 ? 8 : 4;  // What the registers hold.
constexpr int kPrefetchBytes = 4096;
constexpr int kCacheLineBytes = 64;

void QuantiseRow(const float* row, std::span<const int32_t> order, int group_count, InputGroup* groups) {
  std::array<float, kGroupElements> gathered;
  for (int index = 0; index < group_count; ++index) {
    InputGroup& group = groups[index];
    const float* input = order.empty() ? row + index * kGroupElements : gathered.data();
    for (int i = 0; !order.empty() && i < kGroupElements; ++i) gathered[i] = row[order[index * kGroupElements + i]];
    // As integers, NaN is the largest magnitude. It then reaches every output through the scale.
    Ints magnitudes = hn::Zero(kInts);
    for (int i = 0; i < kGroupElements; i += kLanes) {
      magnitudes = hn::Max(magnitudes, hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, input + i))));
    }
    group.scale = std::bit_cast<float>(hn::ReduceMax(kInts, magnitudes)) / 127;
    const Vector inverse = hn::Set(kFloats, group.scale >= std::numeric_limits<float>::min() ? 1 / group.scale : 0);
    for (int half = 0; half < 2; ++half) {
      Ints sums = hn::Zero(kInts);
      for (int i = half * kGroupElements / 2; i < (half + 1) * kGroupElements / 2; i += kLanes) {
        const Ints levels = hn::NearestInt(hn::Mul(hn::LoadU(kFloats, input + i), inverse));
        const hn::Rebind<int8_t, Floats> narrow;
        const auto narrowed = hn::DemoteTo(narrow, levels);
        hn::StoreU(narrowed, narrow, &group.levels[i]);
        sums = hn::Add(sums, hn::PromoteTo(kInts, narrowed));
      }
      group.half_sums[half] = hn::ReduceSum(kInts, sums);
    }
    group.sum = static_cast<float>(group.half_sums[0] + group.half_sums[1]);
  }
}

// Four unsigned levels of each row. Those of a table are raised by 128.
template <PackedLayout kLayout>
HWY_INLINE Bytes LoadLevels(const std::byte* group, int quad, Bytes table) {
  constexpr int kLow = kLayout.low_bits();
  constexpr int kHigh = kLayout.high_bits();
  const auto* vectors = reinterpret_cast<const uint32_t*>(group);
  auto codes = hn::LoadU(kWords, vectors + quad * kLow / 8 * kLanes);
  if constexpr (kLow < 8) {
    if (quad * kLow % 8 != 0) codes = hn::ShiftRightSame(codes, quad * kLow % 8);
    codes = hn::And(codes, hn::Set(kWords, kEachByte * ((1U << kLow) - 1)));
  }
  if constexpr (kHigh > 0) {
    const auto high = hn::LoadU(kWords, vectors + (kLow + quad * kHigh / 8) * kLanes);
    const int rise = kLow - quad * kHigh % 8;
    codes = hn::OrAnd(codes, rise >= 0 ? hn::ShiftLeftSame(high, rise) : hn::ShiftRightSame(high, -rise),
                      hn::Set(kWords, kEachByte * (((1U << kHigh) - 1) << kLow)));
  }
  const Bytes bytes = hn::BitCast(kBytes, codes);
  return kLayout.levels == Levels::kTable ? hn::TableLookupBytes(table, bytes) : bytes;
}

HWY_INLINE Vector LoadHalves(const std::byte* from) { return DecodeUpTo<DType::kF16>(from, 0, kLanes); }

template <int kRows>
using GroupOfEachRow = std::array<const InputGroup*, kRows>;

// For each input row, the sum of its levels times the centred codes, over quads [kFirst, kEnd) of a group.
template <PackedLayout kLayout, int kRows, int kFirst, int kEnd>
HWY_INLINE std::array<Ints, kRows> DotQuads(const std::byte* group, Bytes table, const GroupOfEachRow<kRows>& inputs) {
  constexpr int kLevelBits = kLayout.levels == Levels::kTable ? 8 : kLayout.code_bits;
  constexpr int kCentre = kLayout.has_offsets ? 0 : 1 << (kLevelBits - 1);
  // Pairs of unsigned 8-bit codes could overflow 16 bits, so those are centred first, and give their signs to the
  // input.
  constexpr bool kMovesSigns = kMultipliesPairs && kLevelBits == 8;
  constexpr int kQuadsPerShort = std::clamp(128 >> kLevelBits, 1, kEnd - kFirst);
  std::array<Ints, kRows> dots;
  std::array<hn::Vec<decltype(kShorts)>, kRows> pairs;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    int32_t sum = 0;
    for (int half = kFirst / 4; half < kEnd / 4; ++half) sum += inputs[row]->half_sums[half];
    dots[row] = hn::Set(kInts, kMovesSigns ? 0 : -kCentre * sum);
  }
  HWY_UNROLL(8)
  for (int quad = kFirst; quad < kEnd; ++quad) {
    const Bytes codes = LoadLevels<kLayout>(group, quad, table);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      int32_t word = 0;
      std::memcpy(&word, &inputs[row]->levels[4 * quad], sizeof(word));
      const auto levels = hn::BitCast(kSignedBytes, hn::Set(kInts, word));
      if constexpr (kMultipliesPairs) {
        const auto centred = hn::BitCast(kSignedBytes, hn::Xor(codes, hn::Set(kBytes, 128)));
        const auto products = kMovesSigns
                                  ? hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, hn::Abs(centred)),
                                                               hn::IfNegativeThenNegOrUndefIfZero(centred, levels))
                                  : hn::SatWidenMulPairwiseAdd(kShorts, codes, levels);
        // It never saturates, but GCC would reorder plain sums and run out of registers.
        pairs[row] = quad % kQuadsPerShort == 0 ? products : hn::SaturatedAdd(pairs[row], products);
        if ((quad + 1) % kQuadsPerShort != 0) continue;
        dots[row] = hn::Add(dots[row], hn::WidenMulPairwiseAdd(kInts, pairs[row], hn::Set(kShorts, 1)));
      } else {
        dots[row] = hn::SumOfMulQuadAccumulate(kInts, codes, levels, dots[row]);
      }
    }
  }
  return dots;
}

template <PackedLayout kLayout, int kRows>
HWY_INLINE void AddGroup(const std::byte* group, Bytes table, const GroupOfEachRow<kRows>& inputs,
                         std::array<Vector, kRows>& sums) {
  constexpr int kSpans = kGroupElements / kLayout.span;
  const auto number = [&](int index) HWY_ATTR {
    return LoadHalves(group + (sizeof(uint32_t) * kLayout.code_bits + sizeof(hwy::float16_t) * index) * kLanes);
  };
  const auto dots = DotQuads<kLayout, kRows, 0, kGroupQuads / kSpans>(group, table, inputs);
  std::array<Vector, kRows> products;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) products[row] = hn::Mul(hn::ConvertTo(kFloats, dots[row]), number(0));
  if constexpr (kSpans == 2) {
    const auto second_dots = DotQuads<kLayout, kRows, kGroupQuads / 2, kGroupQuads>(group, table, inputs);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      products[row] = hn::MulAdd(hn::ConvertTo(kFloats, second_dots[row]), number(1), products[row]);
    }
  }
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    for (int span = 0; kLayout.has_offsets && span < kSpans; ++span) {
      const float sum = kSpans == 1 ? inputs[row]->sum : static_cast<float>(inputs[row]->half_sums[span]);
      products[row] = hn::MulAdd(hn::Set(kFloats, sum), number(kSpans + span), products[row]);
    }
    sums[row] = hn::MulAdd(products[row], hn::Set(kFloats, inputs[row]->scale), sums[row]);
  }
}

struct Job {
  const InputGroup* input;  // [output.rows, groups]
  int groups;
  const float* bias;
  Product product;
  Matrix output;
  int base;  // The weight's output that goes to the first column.
};

// Multiplies input rows [first_row, end_row), of which there are at most kMaxRows.
template <PackedLayout kLayout, int kRows = kMaxRows>
HWY_NOINLINE void MultiplyTile(const Job& job, const PackedTile& tile, int first_row, int end_row) {
  if (end_row - first_row >= kRows) {
    constexpr int kGroupBytes = kLanes * kLayout.bytes(kGroupElements);
    Bytes table = hn::Zero(kBytes);
    if constexpr (kLayout.levels == Levels::kTable) {
      table = hn::Xor(hn::BitCast(kBytes, hn::LoadDup128(kSignedBytes, tile.levels->data())), hn::Set(kBytes, 128));
    }
    std::array<Vector, kRows> sums;
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) sums[row] = hn::Zero(kFloats);
    for (int64_t index = 0; index < job.groups; ++index) {
      const std::byte* group = tile.data + index * kGroupBytes;
      if constexpr (kRows < kMaxRows) {
        HWY_UNROLL(16)
        for (int line = 0; line < kGroupBytes; line += kCacheLineBytes) hwy::Prefetch(group + line + kPrefetchBytes);
      }
      GroupOfEachRow<kRows> inputs;
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row) inputs[row] = job.input + int64_t{first_row + row} * job.groups + index;
      AddGroup<kLayout, kRows>(group, table, inputs, sums);
    }
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      float* output = job.output.row<float>(first_row + row) + (tile.first_output - job.base);
      if (job.bias != nullptr) sums[row] = hn::Add(sums[row], LoadUpTo(job.bias + tile.first_output, tile.outputs));
      if (job.product == Product::kAdd) sums[row] = hn::Add(sums[row], LoadUpTo(output, tile.outputs));
      StoreUpTo(sums[row], output, tile.outputs);
    }
    first_row += kRows;
  }
  if constexpr (kRows > 1) MultiplyTile<kLayout, kRows / 2>(job, tile, first_row, end_row);
}

void MultiplyPacked(Workers& workers, Matrix input, std::span<const RowGroup> row_groups, Linear linear,
                    Product product, Matrix output) {
  const int groups = input.cols / kGroupElements;
  Require(static_cast<size_t>(input.rows) * groups <= workers.input_groups.size(),
          "quantised work is within the reserved limits");
  workers.ForEachRow(input.rows, [&](int row) {
    QuantiseRow(input.row<float>(row), Own(*linear.weight).column_order, groups,
                &workers.input_groups[static_cast<size_t>(row) * groups]);
  });

  const std::vector<PackedTile>& tiles = Own(*linear.weight).packed.tiles;
  const auto tiles_of = [&](const RowGroup& group) {
    const auto start = [&](int matrix) {
      return std::ranges::lower_bound(tiles, matrix * output.cols, {}, &PackedTile::first_output);
    };
    return std::span(start(group.matrix), start(group.matrix + 1));
  };
  int most_tiles = 1;
  for (const RowGroup& group : row_groups) most_tiles = std::max(most_tiles, static_cast<int>(tiles_of(group).size()));

  // Streaming wants long runs of memory. With more rows, a task's tiles are few enough to stay in L2.
  const int group_count = static_cast<int>(row_groups.size());
  const int share = CeilDiv(most_tiles, CeilDiv(2 * workers.threads.threads(), group_count));
  const int task_tiles =
      input.rows > group_count * (group_count > 1 ? 1 : kMaxRows) ? std::min(share, 64 / kLanes) : share;
  const int blocks = CeilDiv(most_tiles, task_tiles);
  workers.threads.Run(group_count * blocks, [&](int task, int /*thread*/) {
    const RowGroup& group = row_groups[task / blocks];
    const Job job = {workers.input_groups.data(), groups, linear.bias, product, output, group.matrix * output.cols};
    const std::span own = tiles_of(group);
    const int first_tile = task % blocks * task_tiles;
    const int end_tile = std::min(first_tile + task_tiles, static_cast<int>(own.size()));
    const int end_row = group.rows.first + group.rows.count;
    for (int row = group.rows.first; row < end_row; row += kMaxRows) {
      for (int tile = first_tile; tile < end_tile; ++tile) {
        WithLayout(own[tile].layout, [&](auto layout) {
          MultiplyTile<decltype(layout)::value>(job, own[tile], row, std::min(row + kMaxRows, end_row));
        });
      }
    }
  });
}

int Lanes() { return kLanes; }

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(Lanes);
HWY_EXPORT(MultiplyPacked);

int PackedTileRows() { return HWY_DYNAMIC_DISPATCH(Lanes)(); }

void QuantisedMatMul(Workers& workers, Matrix input, std::span<const RowGroup> groups, Linear linear, Product product,
                     Matrix output) {
  HWY_DYNAMIC_DISPATCH(MultiplyPacked)(workers, input, groups, linear, product, output);
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
