#include "engine/schedule/prefix.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <string_view>

#include "kernels/step.h"
#include "model/support/digest.h"

namespace rote {
namespace {

std::string_view BytesOf(const auto& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(numbers[0])};
}

}  // namespace

std::vector<Prefix> PrefixesOf(std::span<const int32_t> prompt, std::span<const ImageSpan> images, int variant) {
  std::vector<Prefix> prefixes;
  Prefix before = {static_cast<uint64_t>(variant)};
  for (int first = 0; first + kPageTokens <= std::ssize(prompt); first += kPageTokens) {
    // A span counts whole: the page's cache may depend on the part beyond its end.
    std::string spans;
    for (const ImageSpan& span : images) {
      if (!span.Overlaps(first, first + kPageTokens)) continue;
      spans.append(BytesOf(span.digest)).append(BytesOf(std::array{span.first, span.count, span.sees_itself ? 1 : 0}));
    }
    before = Sha256Words({BytesOf(before), BytesOf(prompt.subspan(first, kPageTokens)), spans});
    prefixes.push_back(before);
  }
  return prefixes;
}

int CommonPages(std::span<const Prefix> one, std::span<const Prefix> other) {
  if (one.empty() || other.empty() || one.front() != other.front()) return 0;
  // Each prefix stands for all before it too.
  const auto pages = std::views::iota(0, static_cast<int>(std::min(one.size(), other.size())));
  const auto parted = std::ranges::partition_point(pages, [&](int page) { return one[page] == other[page]; });
  return static_cast<int>(parted - pages.begin());
}

}  // namespace rote
