#ifndef ROTE_TESTS_KERNELS_HARNESS_H_
#define ROTE_TESTS_KERNELS_HARNESS_H_

#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/backend.h"

// What the op tests share. They reach a back end through its interface alone. The slow ones have "Large" in their
// names.
namespace rote::test {

// Each test binary defines it. Null skips the tests.
std::unique_ptr<Backend> MakeTestBackend();

class OpTest : public ::testing::Test {
 protected:
  void SetUp() override {
    backend_ = MakeTestBackend();
    if (backend_ == nullptr) GTEST_SKIP() << "this machine has no device for the back end";
  }
  Backend& backend() { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_;
};

inline constexpr std::array kAllTypes = {DType::kBF16, DType::kF16, DType::kF32};

inline void Reserve(Backend& backend, const WorkLimits& only_stack) { backend.Reserve({&only_stack, 1}); }

// A row-major matrix on the host.
template <typename T>
struct Grid {
  int rows = 0;
  int cols = 0;
  std::vector<T> cells;

  Grid() = default;
  Grid(int row_count, int col_count) : rows(row_count), cols(col_count), cells(static_cast<size_t>(rows) * cols) {}

  std::span<T> operator[](int row) { return std::span(cells).subspan(static_cast<size_t>(row) * cols, cols); }
  std::span<const T> operator[](int row) const {
    return std::span(cells).subspan(static_cast<size_t>(row) * cols, cols);
  }

  [[nodiscard]] Grid Slice(RowRange range) const {
    Grid slice(range.count, cols);
    std::copy_n((*this)[range.first].begin(), slice.cells.size(), slice.cells.begin());
    return slice;
  }
};
using Table = Grid<float>;

// Uniform values with the given standard deviation, each exact in `type`.
Table RandomTable(int rows, int cols, uint64_t seed, float deviation = 1, DType type = DType::kF32);

void RoundTo(DType type, std::span<float> values);

// The largest relative error of rounding to `type`, and the largest absolute one among its subnormals.
double UnitRoundoff(DType type);
double SubnormalRoundoff(DType type);

// The error allowed to float32 arithmetic, relative to the sum of the magnitudes of a result's terms.
inline constexpr double kFloatSlack = 32 * 0x1p-24;
// The error allowed to a sum of independently rounded terms, in roundoffs of their norm: about nine standard
// deviations.
inline constexpr double kRoundoffsPerNorm = 4;

// A double-precision result, and how far from it a back end may be.
struct Expected {
  double value = 0;
  double tolerance = 0;

  // Also allows for being stored as `type`.
  [[nodiscard]] Expected StoredAs(DType type) const;
};

// Both name the worst element, and neither lets NaN pass. ExpectClose leaves out rows of `expected` that are empty.
void ExpectClose(std::string_view what, const Table& actual, const std::vector<std::vector<Expected>>& expected);
void ExpectSameBits(std::string_view what, const Table& actual, const Table& expected);

template <typename T>
Buffer ToDevice(Backend& backend, const std::vector<T>& host) {
  Buffer buffer = backend.pool().Acquire(host.size() * sizeof(T));
  if (!host.empty()) Upload<T>(backend, buffer.data(), host);
  return buffer;
}

template <typename T>
std::vector<T> ToHost(Backend& backend, const void* from, size_t count) {
  std::vector<T> host(count);
  Download<T>(backend, host, from);
  return host;
}

// A matrix in a back end's memory, with its rows padded to kRowTile. What is not given is NaN.
class DeviceTable {
 public:
  DeviceTable(Backend& backend, DType type, int rows, int cols);
  DeviceTable(Backend& backend, DType type, const Table& contents);

  [[nodiscard]] Matrix matrix() const { return matrix_; }
  [[nodiscard]] Table Read() const;

 private:
  Backend* backend_;
  Buffer buffer_;
  Matrix matrix_;
};

// Consecutive tokens of one sequence.
struct Piece {
  static constexpr int kPadding = -1;

  int sequence = kPadding;
  int first = 0;
  int count = 1;
  RowRange bidirectional = {};  // Positions that all see each other.
  int rope_offset = 0;
};

struct StepPlan {
  std::vector<Piece> generated;
  std::vector<Piece> prompts;
  std::vector<Bundle> bundles;
};

// Sequences whose pages are shuffled among some that nobody owns.
class PageLayout {
 public:
  // All page numbers are raised by `first_page`, which SlotCount leaves out.
  explicit PageLayout(const std::vector<int>& lengths, int first_page = 0);

  [[nodiscard]] const std::vector<int32_t>& pages() const { return pages_; }
  [[nodiscard]] int table_start(int sequence) const { return table_starts_[sequence]; }

  // As a matrix, a cache has this many rows of head_dim, and a token's head is in row Slot.
  [[nodiscard]] int SlotCount(HeadShape shape) const { return page_count_ * shape.kv_heads * kPageTokens; }
  [[nodiscard]] int Slot(HeadShape shape, int sequence, int position, int kv_head) const;

 private:
  std::vector<int32_t> pages_;
  std::vector<int> table_starts_;
  int page_count_ = 0;
};

// A step in a back end's memory.
class DeviceStep {
 public:
  DeviceStep(Backend& backend, const PageLayout& layout, const StepPlan& plan);

  // Puts a plan with as many rows and chunks in the same device memory.
  void Update(const StepPlan& plan);

  [[nodiscard]] StepView view() const;
  [[nodiscard]] const std::vector<TokenRow>& rows() const { return rows_; }
  [[nodiscard]] int row_count() const { return static_cast<int>(rows_.size()); }
  [[nodiscard]] int sequence(int row) const { return sequences_[row]; }

 private:
  void Describe(const StepPlan& plan);

  Backend* backend_;
  const PageLayout* layout_;
  int generated_rows_ = 0;
  std::vector<TokenRow> rows_;
  std::vector<int> sequences_;
  std::vector<RowRange> chunks_;
  size_t bundles_;
  Buffer device_bundles_;
  Buffer device_rows_;
  Buffer device_pages_;
  Buffer device_chunks_;
};

}  // namespace rote::test

#endif  // ROTE_TESTS_KERNELS_HARNESS_H_
