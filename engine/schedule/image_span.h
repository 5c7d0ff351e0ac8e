#ifndef ROTE_ENGINE_SCHEDULE_IMAGE_SPAN_H_
#define ROTE_ENGINE_SCHEDULE_IMAGE_SPAN_H_

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <span>

namespace rote {

using ImageDigest = std::array<uint64_t, 4>;  // The SHA-256 of an image's file.

// Consecutive prompt tokens whose embeddings come from an image. A prompt's spans are in order and do not overlap.
struct ImageSpan {
  int first = 0;
  int count = 0;
  ImageDigest digest{};
  bool sees_itself = false;  // Its tokens see each other in both directions, so they are computed in one step.
  int columns = 0;  // If not 0, its tokens lie on a grid, and the next token's position follows its longer side.

  [[nodiscard]] int end() const { return first + count; }
  // How many fewer positions than tokens it takes.
  [[nodiscard]] int saved_positions() const { return columns > 0 ? count - std::max(columns, count / columns) : 0; }
  [[nodiscard]] bool Overlaps(int from, int to) const { return first < to && from < end(); }
  auto operator<=>(const ImageSpan&) const = default;
};

// The span that forbids cutting a prompt just before `position`, or null.
inline const ImageSpan* SpanAcross(std::span<const ImageSpan> spans, int position) {
  for (const ImageSpan& span : spans) {
    if (span.sees_itself && span.Overlaps(position, position)) return &span;
  }
  return nullptr;
}

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_IMAGE_SPAN_H_
