#include "engine/schedule/bundles.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace rote {
namespace {

// A bundle takes as long for a page as two lone rows do, and handing each row its result as long as three pages.
int64_t SavingOf(int rows, int pages) { return int64_t{rows - 2} * pages - int64_t{3} * rows; }

}  // namespace

std::vector<Bundle> ChooseBundles(std::span<const GeneratedRow> rows, int least_saving) {
  // The best way to cut the rows from one on. It starts with `bundle`, unless that has no pages.
  struct Cut {
    int64_t saving = 0;
    Bundle bundle;
  };
  const int count = static_cast<int>(rows.size());
  std::vector<Cut> best(count + 1);
  for (int first = count - 1; first >= 0; --first) {
    best[first] = {best[first + 1].saving, {.rows = {first, 1}}};
    Bundle bundle{{first, 1}, std::numeric_limits<int32_t>::max(), rows[first].position};
    for (int last = first + 1; last < std::min(count, first + Bundle::kMostRows) && bundle.pages > 0; ++last) {
      ++bundle.rows.count;
      bundle.pages = std::min(bundle.pages, rows[last].common_pages);
      bundle.last_position = std::max(bundle.last_position, rows[last].position);
      const int64_t saving = SavingOf(bundle.rows.count, bundle.pages) + best[last + 1].saving;
      if (saving >= best[first].saving) best[first] = {saving, bundle};
    }
  }
  std::vector<Bundle> bundles;
  if (best.front().saving < least_saving) return bundles;
  for (int first = 0; first < count; first += best[first].bundle.rows.count) {
    if (best[first].bundle.pages > 0) bundles.push_back(best[first].bundle);
  }
  return bundles;
}

}  // namespace rote
