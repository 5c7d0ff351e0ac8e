#include "engine/rows/prompt_template.h"

#include <fmt/core.h>

#include "engine/rows/text_stream.h"
#include "model/support/ascii.h"

namespace rote {

PromptTemplate::PromptTemplate(const RowOptions& options) {
  const std::string& text = options.prompt_template;
  if (!text.empty() && !options.column.empty()) throw InputError("give only one of --column and --prompt-template");
  CheckUtf8(text, "--prompt-template");
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_brace = text[i] == '{' || text[i] == '}';
    if (!is_brace || text[i + 1] == text[i]) {
      literals_.back() += text[is_brace ? ++i : i];
      continue;
    }
    const size_t end = text.find_first_of("{}", i + 1);
    if (text[i] == '}' || end == std::string::npos || text[end] == '{' || end == i + 1) {
      throw InputError(fmt::format(
          "--prompt-template has a stray {} at byte {}; write {{name}} for a column, and {{{{ or }}}} for a brace",
          text[i], i));
    }
    names_.emplace_back(Trimmed(std::string_view(text).substr(i + 1, end - i - 1)));
    literals_.emplace_back();
    i = end;
  }
  if (text.empty()) {
    names_ = {options.column.empty() ? "prompt" : options.column};
    literals_.emplace_back();
  }
}

std::string PromptTemplate::Fill(const std::function<std::string(const std::string& name)>& value_of) const {
  std::string prompt = literals_[0];
  for (size_t i = 0; i < names_.size(); ++i) {
    prompt = std::move(prompt) + value_of(names_[i]) + literals_[i + 1];
    if (prompt.size() > kMaxRowBytes) throw InputError(fmt::format("the prompt is over {}", FormatBytes(kMaxRowBytes)));
  }
  return prompt;
}

}  // namespace rote
