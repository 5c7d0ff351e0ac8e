#include "engine/draft/earlier_text.h"

#include <algorithm>

namespace rote {
namespace {

constexpr std::array kLengthClasses = {2, 3, 4, 7, 12};  // Where each of the later odds starts.

}  // namespace

Odds& EarlierText::OddsOf(int matched) {
  return odds_.at(std::ranges::upper_bound(kLengthClasses, matched) - kLengthClasses.begin());
}

void EarlierText::Extend(std::span<Draft> drafts) {
  for (Draft& draft : drafts) ExtendOne(draft);
}

// A scan takes microseconds, and needs no index that rewinds would have to mend.
void EarlierText::ExtendOne(Draft& draft) {
  const int known = static_cast<int>(draft.known.size());
  const auto at = [&](int position) {
    return position < known ? draft.known[position] : draft.tokens[position - known];
  };
  const int last = known + draft.size() - 1;
  const int32_t last_token = at(last);
  int source = 0;  // What follows the match.
  int longest = 0;
  for (int end = std::min(last, known) - 1; end >= 0 && longest < kLengthClasses.back(); --end) {
    if (draft.known[end] != last_token) continue;
    int length = 1;
    while (length < kLengthClasses.back() && length <= end && draft.known[end - length] == at(last - length)) ++length;
    if (length <= longest) continue;
    longest = length;
    source = end + 1;
  }
  if (longest == 0) return;

  // Under a constraint it takes one token at a time, as forced text may come next.
  if (draft.generation->NextAllowed().constraint != nullptr) {
    std::vector<int32_t> longer = draft.tokens;
    longer.push_back(at(source));
    if (draft.generation->NextAllowed(longer).state != kNoText) draft.Add(at(source), OddsOf(longest));
    return;
  }
  while (draft.is_open()) draft.Add(at(source++), OddsOf(longest++));
}

}  // namespace rote
