#include "model/tokenizer/windows.h"

#include <algorithm>
#include <optional>
#include <span>

namespace rote {

std::vector<int32_t> EncodeInWindows(size_t size, const RangeEncoder& encode) {
  std::vector<int32_t> ids;
  ids.reserve(size);
  const auto append = [&](std::span<const PlacedToken> tokens) {
    for (const PlacedToken token : tokens) ids.push_back(token.id);
  };
  for (std::optional<PlacedToken> joint;;) {
    const size_t begin = joint ? joint->begin : 0;
    const size_t end = std::min(begin + kWindowSize, size);
    const std::vector<PlacedToken> tokens = encode(begin, end);
    if (joint && tokens.front().id != joint->id) break;
    if (end == size) {
      append(tokens);
      return ids;
    }
    const auto next = std::ranges::lower_bound(tokens, end - kWindowOverlap, {}, &PlacedToken::begin);
    if (next == tokens.end()) break;
    append({tokens.begin(), next});
    joint = *next;
  }
  ids.clear();
  append(encode(0, size));
  return ids;
}

}  // namespace rote
