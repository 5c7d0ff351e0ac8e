#include "engine/execute/cache_size.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "engine/schedule/paged_group.h"
#include "kernels/error.h"

namespace rote {
namespace {

constexpr int kMostPages = std::numeric_limits<int>::max() / kPageTokens - 1;

CacheSize WithPages(int pages, const LoadedModel& loaded, const CacheNeeds& needs) {
  CacheSize size{.tokens = pages * kPageTokens};
  for (const auto [window, elements_per_token] : loaded.model().spec.cache_groups) {
    // One window more than there are sequences, so that the end of a prompt stays cached while its answer moves on.
    const int64_t for_windows =
        (needs.sequences + int64_t{1}) * PagedGroup::WindowPages(window, 1) + PagesFor(needs.longest_piece);
    size.pages.push_back(window > 0 ? static_cast<int>(std::min<int64_t>(pages, for_windows)) : pages);
    size.bytes += SizeOf(loaded.activations()) * elements_per_token * kPageTokens * size.pages.back();
  }
  return size;
}

}  // namespace

CacheSize SizeCache(const LoadedModel& loaded, const CacheNeeds& needs) {
  const DeviceInfo device = loaded.backend().Info();
  // The rest is for the back end's libraries and graphs or, on the CPU, for the weights' page cache.
  size_t room = device.free_bytes / 10 * 9;
  if (device.kind == "cpu") room = std::min(room, device.total_bytes - loaded.model().weights.bytes_on_cpu) / 2;

  const auto wanted = CeilDiv<int64_t>(needs.tokens, kPageTokens);
  int pages = static_cast<int>(std::min<int64_t>(wanted, kMostPages));
  if (needs.may_shrink) {
    const auto fits = [&](int count) { return WithPages(count, loaded, needs).bytes <= room; };
    const auto counts = std::views::iota(1, pages + 1);
    pages = std::max(static_cast<int>(std::ranges::partition_point(counts, fits) - counts.begin()), 1);
  }
  CacheSize size = WithPages(pages, loaded, needs);
  if (size.bytes > device.free_bytes || (!needs.may_shrink && wanted > kMostPages)) {
    const int64_t refused = needs.may_shrink ? pages : wanted;
    throw OutOfMemoryError(fmt::format("a KV cache of {} tokens needs {}, and the device has {} free beside the model",
                                       refused * kPageTokens, FormatBytes(size.bytes / pages * refused),
                                       FormatBytes(device.free_bytes)));
  }
  return size;
}

}  // namespace rote
