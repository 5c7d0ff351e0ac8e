#ifndef ROTE_ENGINE_ANSWER_STOP_STRINGS_H_
#define ROTE_ENGINE_ANSWER_STOP_STRINGS_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rote {

// Passes text on up to the first stop string, holding back whatever may be the start of one.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // The text that is now known to come before any stop. Unless `may_stop`, a stop that ends in `text` does not count.
  std::string Push(std::string_view text, bool may_stop = true) { return Add(text, /*is_shown=*/true, may_stop); }
  // The same for a special token that is left out of the text. Only stops that spell it whole see it.
  std::string PushHidden(std::string_view token, bool may_stop = true);
  // What was held back, once no more text will come.
  std::string Finish() { return Release(held_.size()); }

  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  std::string Add(std::string_view text, bool is_shown, bool may_stop);
  std::string Release(size_t bytes);

  std::vector<std::string> stops_;
  std::string held_;
  std::vector<bool> is_shown_;  // For each held byte.
  bool stopped_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_STOP_STRINGS_H_
