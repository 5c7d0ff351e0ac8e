#ifndef ROTE_TOOLS_CLI_LINE_READER_H_
#define ROTE_TOOLS_CLI_LINE_READER_H_

#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace rote {

// Reads stdin a line at a time. On a terminal it prompts on stderr, with editing and history.
class LineReader {
 public:
  LineReader();

  [[nodiscard]] bool interactive() const { return editor_ != nullptr; }

  // With its line break; none at the end of the input. On a terminal, Ctrl-C gives an empty text, and lines that are
  // pasted come as one.
  std::optional<std::string> Read();

 private:
  std::optional<std::string> Edit();
  std::optional<std::string> EditPaste();
  bool HasMoreKeys();

  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_LINE_READER_H_
