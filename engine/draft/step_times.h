#ifndef ROTE_ENGINE_DRAFT_STEP_TIMES_H_
#define ROTE_ENGINE_DRAFT_STEP_TIMES_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>

namespace rote {

// The lower median of the last few timings, which a step that first loads kernels does not move.
class RecentSeconds {
 public:
  void Add(double seconds);
  // Nothing until there are two.
  [[nodiscard]] std::optional<double> typical() const { return typical_; }

 private:
  std::array<double, 5> last_ = {};
  size_t count_ = 0;
  std::optional<double> typical_;
};

// How long steps of generated rows take, by their count. Old timings are dropped, and so taken again.
class StepTimes {
 public:
  // Until it is measured, each row is taken to add this share of a step's fixed time.
  explicit StepTimes(double row_share) : row_share_(row_share) {}

  void Add(int rows, double seconds);
  [[nodiscard]] bool Knows(int rows) const;
  // From the most rows, up to these, that it knows. There must be such.
  [[nodiscard]] double Of(double rows) const;

 private:
  struct Entry {
    RecentSeconds seconds;
    int64_t last_step = 0;
  };

  double row_share_;
  int64_t steps_ = 0;
  std::map<int, Entry> by_rows_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_DRAFT_STEP_TIMES_H_
