#include "tests/kernels/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <numeric>

namespace rote::test {

Table RandomTable(int rows, int cols, uint64_t seed, float deviation, DType type) {
  Table table(rows, cols);
  uint64_t counter = MixBits(seed + 1);
  for (float& cell : table.cells) {
    cell = (static_cast<float>(MixBits(counter++) >> 40) * 0x1p-23F - 1) * std::numbers::sqrt3_v<float> * deviation;
  }
  RoundTo(type, table.cells);
  return table;
}

void RoundTo(DType type, std::span<float> values) {
  if (type == DType::kF32) return;
  std::vector<uint16_t> rounded(values.size());
  Convert(values.data(), DType::kF32, rounded.data(), type, values.size());
  Convert(rounded.data(), type, values.data(), DType::kF32, values.size());
}

double UnitRoundoff(DType type) {
  if (type == DType::kF32) return 0x1p-24;
  return type == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

double SubnormalRoundoff(DType type) { return type == DType::kF16 ? 0x1p-25 : 0x1p-126; }

Expected Expected::StoredAs(DType type) const {
  return {value, tolerance + UnitRoundoff(type) * (std::abs(value) + tolerance) + SubnormalRoundoff(type)};
}

void ExpectClose(std::string_view what, const Table& actual, const std::vector<std::vector<Expected>>& expected) {
  ASSERT_EQ(actual.rows, static_cast<int>(expected.size())) << what;
  int compared = 0;
  int wrong = 0;
  double worst_excess = 0;
  std::string worst;
  for (int row = 0; row < actual.rows; ++row) {
    if (expected[row].empty()) continue;
    ASSERT_EQ(actual.cols, static_cast<int>(expected[row].size())) << what;
    for (int col = 0; col < actual.cols; ++col, ++compared) {
      const auto [value, tolerance] = expected[row][col];
      const double error = std::abs(actual[row][col] - value);
      if (error <= tolerance) continue;
      ++wrong;
      const double excess = std::isnan(error / tolerance) ? std::numeric_limits<double>::infinity() : error / tolerance;
      if (excess <= worst_excess) continue;
      worst_excess = excess;
      worst = fmt::format("[{}, {}] is {} for {:.8g} ± {:.3g}", row, col, actual[row][col], value, tolerance);
    }
  }
  EXPECT_GT(compared, 0) << what;
  if (wrong > 0) {
    ADD_FAILURE() << fmt::format("{} [{}, {}]: {} of {} are wrong; at worst, {}", what, actual.rows, actual.cols, wrong,
                                 compared, worst);
  }
}

void ExpectSameBits(std::string_view what, const Table& actual, const Table& expected) {
  ASSERT_TRUE(actual.rows == expected.rows && actual.cols == expected.cols && !actual.cells.empty()) << what;
  int wrong = 0;
  size_t worst = 0;
  const auto error = [&](size_t i) { return std::abs(actual.cells[i] - expected.cells[i]); };
  for (size_t i = 0; i < actual.cells.size(); ++i) {
    const bool same = std::bit_cast<uint32_t>(actual.cells[i]) == std::bit_cast<uint32_t>(expected.cells[i]);
    if (same && !std::isnan(actual.cells[i])) continue;
    if (wrong++ == 0 || error(i) > error(worst)) worst = i;
  }
  if (wrong > 0) {
    ADD_FAILURE() << fmt::format("{} [{}, {}]: {} have other bits; at worst, [{}, {}] is {} for {}", what, actual.rows,
                                 actual.cols, wrong, worst / actual.cols, worst % actual.cols, actual.cells[worst],
                                 expected.cells[worst]);
  }
}

DeviceTable::DeviceTable(Backend& backend, DType type, int rows, int cols)
    : backend_(&backend),
      // All ones is NaN in every type.
      buffer_(ToDevice(backend, std::vector(SizeOf(type) * RoundUp(rows, kRowTile) * cols, std::byte{0xff}))),
      matrix_{buffer_.data(), type, rows, cols} {}

DeviceTable::DeviceTable(Backend& backend, DType type, const Table& contents)
    : DeviceTable(backend, type, contents.rows, contents.cols) {
  std::vector<std::byte> bytes(SizeOf(type) * contents.cells.size());
  Convert(contents.cells.data(), DType::kF32, bytes.data(), type, contents.cells.size());
  backend.Upload(matrix_.data, bytes);
}

Table DeviceTable::Read() const {
  Table table(matrix_.rows, matrix_.cols);
  const auto bytes = ToHost<std::byte>(*backend_, matrix_.data, SizeOf(matrix_.dtype) * table.cells.size());
  Convert(bytes.data(), matrix_.dtype, table.cells.data(), DType::kF32, table.cells.size());
  return table;
}

PageLayout::PageLayout(const std::vector<int>& lengths, int first_page) {
  int owned = 0;
  for (const int length : lengths) {
    table_starts_.push_back(owned);
    owned += CeilDiv(length, kPageTokens);
  }
  constexpr int kSparePages = 3;
  page_count_ = owned + kSparePages;
  // Page 0 is never owned, as it is where a stray access is likeliest to land.
  pages_.resize(page_count_ - 1);
  std::iota(pages_.begin(), pages_.end(), 1);
  std::ranges::sort(pages_, {}, [](int32_t page) { return MixBits(page); });
  pages_.resize(owned);
  for (int32_t& page : pages_) page += first_page;
}

int PageLayout::Slot(HeadShape shape, int sequence, int position, int kv_head) const {
  const int page = pages_[table_starts_[sequence] + position / kPageTokens];
  return (page * shape.kv_heads + kv_head) * kPageTokens + position % kPageTokens;
}

DeviceStep::DeviceStep(Backend& backend, const PageLayout& layout, const StepPlan& plan)
    : backend_(&backend),
      layout_(&layout),
      bundles_(plan.bundles.size()),
      device_bundles_(ToDevice(backend, plan.bundles)),
      device_pages_(ToDevice(backend, layout.pages())) {
  Describe(plan);
  device_rows_ = ToDevice(backend, rows_);
  device_chunks_ = ToDevice(backend, chunks_);
}

void DeviceStep::Update(const StepPlan& plan) {
  Describe(plan);
  Upload<TokenRow>(*backend_, device_rows_.data(), rows_);
  if (!chunks_.empty()) Upload<RowRange>(*backend_, device_chunks_.data(), chunks_);
}

void DeviceStep::Describe(const StepPlan& plan) {
  rows_.clear();
  sequences_.clear();
  chunks_.clear();
  std::map<int, int> settled_keys;
  const auto add_rows = [&](const Piece& piece) {
    const int settled = settled_keys.try_emplace(piece.sequence, piece.first).first->second;
    const int block_end = piece.bidirectional.first + piece.bidirectional.count;
    for (int position = piece.first; position < piece.first + piece.count; ++position) {
      sequences_.push_back(piece.sequence);
      const bool in_block = position >= piece.bidirectional.first && position < block_end;
      rows_.push_back(piece.sequence == Piece::kPadding ? TokenRow{}
                                                        : TokenRow{.position = position,
                                                                   .last_key = in_block ? block_end - 1 : position,
                                                                   .page_table = layout_->table_start(piece.sequence),
                                                                   .settled_keys = settled,
                                                                   .rope_offset = piece.rope_offset});
    }
  };
  std::ranges::for_each(plan.generated, add_rows);
  generated_rows_ = row_count();
  for (const Piece& piece : plan.prompts) {
    chunks_.push_back({row_count(), piece.count});
    add_rows(piece);
  }
  for (int32_t index = 0; const Bundle& bundle : plan.bundles) {
    for (TokenRow& row : std::span(rows_).subspan(bundle.rows.first, bundle.rows.count)) row.bundle = index;
    ++index;
  }
}

StepView DeviceStep::view() const {
  return {.generated_rows = generated_rows_,
          .rows = device_rows_.data<TokenRow>(),
          .pages = device_pages_.data<int32_t>(),
          .prompt_chunks = device_chunks_.data<RowRange>(),
          .bundles = {device_bundles_.data<Bundle>(), bundles_},
          .host_rows = rows_,
          .host_prompt_chunks = chunks_};
}

}  // namespace rote::test
