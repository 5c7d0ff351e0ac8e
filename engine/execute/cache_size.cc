#include "engine/execute/cache_size.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "engine/schedule/paged_group.h"
#include "engine/schedule/state_group.h"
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

int PagesOf(int64_t tokens) {
  return static_cast<int>(std::min<int64_t>(CeilDiv<int64_t>(tokens, kPageTokens), kMostPages));
}

// They take what the longest sequence's pages leave, within a half and three quarters of the room. With fewer than it
// wants, the scheduler runs fewer sequences at once.
int CountStates(size_t state_bytes, size_t room, const LoadedModel& loaded, const CacheNeeds& needs) {
  constexpr size_t kIdleSnapshots = 16;
  if (state_bytes == 0) return 0;
  const int pages = PagesOf(needs.may_shrink ? needs.longest_sequence : needs.tokens);
  room -= std::clamp(WithPages(pages, loaded, needs).bytes, room / 4, room / 2);
  // A sequence that is trying labels holds two.
  const size_t wanted = 2 * static_cast<size_t>(needs.sequences) + kIdleSnapshots;
  return static_cast<int>(std::clamp<size_t>(room / state_bytes, StateGroup::kFewestSlots, wanted));
}

}  // namespace

CacheSize SizeCache(const LoadedModel& loaded, const CacheNeeds& needs) {
  const DeviceInfo device = loaded.backend().Info();
  // The rest is for the back end's libraries and graphs or, on the CPU, for the weights' page cache.
  size_t room = device.free_bytes - std::min(device.free_bytes / 10, size_t{2} << 30);
  if (device.kind == "cpu") room = std::min(room, device.total_bytes - loaded.model().weights.bytes_on_cpu) / 2;

  const size_t state_bytes = sizeof(float) * loaded.model().spec.state_floats;
  const int states = CountStates(state_bytes, room, loaded, needs);
  if (states * state_bytes > device.free_bytes) {
    throw OutOfMemoryError(fmt::format("the recurrent states need {}, and the device has {} free beside the model",
                                       FormatBytes(states * state_bytes), FormatBytes(device.free_bytes)));
  }
  room -= std::min(room, states * state_bytes);

  const auto wanted = CeilDiv<int64_t>(needs.tokens, kPageTokens);
  int pages = PagesOf(needs.tokens);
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
  size.states = states;
  size.bytes += states * state_bytes;
  return size;
}

}  // namespace rote
