#ifndef ROTE_ENGINE_STOP_STRINGS_H_
#define ROTE_ENGINE_STOP_STRINGS_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rote {

// Passes text on up to the first stop string, holding back whatever may be the start of one.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // The text that is now known to come before any stop.
  std::string Push(std::string_view text);
  // What was held back, once no more text will come.
  std::string Finish() { return std::exchange(held_, {}); }

  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_STOP_STRINGS_H_
