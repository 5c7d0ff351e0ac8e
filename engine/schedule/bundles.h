#ifndef ROTE_ENGINE_SCHEDULE_BUNDLES_H_
#define ROTE_ENGINE_SCHEDULE_BUNDLES_H_

#include <span>
#include <vector>

#include "kernels/step.h"

namespace rote {

struct GeneratedRow {
  int position = 0;
  int common_pages = 0;  // With the row before.
};

// Cuts the rows into the bundles that save the most reads of a page. None if they save fewer than `least_saving`.
std::vector<Bundle> ChooseBundles(std::span<const GeneratedRow> rows, int least_saving);

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_BUNDLES_H_
