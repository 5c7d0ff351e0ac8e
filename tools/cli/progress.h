#ifndef ROTE_TOOLS_CLI_PROGRESS_H_
#define ROTE_TOOLS_CLI_PROGRESS_H_

#include <chrono>
#include <optional>
#include <string_view>

namespace rote {

// Shows long work on stderr: a bar on a terminal, and a line now and then elsewhere.
class Progress {
 public:
  static constexpr double kQuietSeconds = 0.5;  // A shorter job is not worth showing.

  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Cheap enough to call often. `fraction` is from 0 to 1, if the end is known.
  void Update(std::optional<double> fraction, std::string_view status);
  // Takes the bar away until the next update.
  void Clear() const;

 private:
  bool draws_bar_;
  std::optional<std::chrono::steady_clock::time_point> last_shown_;
};

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_PROGRESS_H_
