#ifndef ROTE_ENGINE_ROWS_PROMPT_TEMPLATE_H_
#define ROTE_ENGINE_ROWS_PROMPT_TEMPLATE_H_

#include <functional>
#include <string>
#include <vector>

#include "engine/rows/row.h"

namespace rote {

// How --prompt-template or --column makes a prompt of a row's values. Faults throw InputError.
class PromptTemplate {
 public:
  // With neither option, the prompt is the column `prompt`.
  explicit PromptTemplate(const RowOptions& options);

  [[nodiscard]] std::string Fill(const std::function<std::string(const std::string& name)>& value_of) const;

  // Empty if only their images can tell the rows apart.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  // The prompt is literals_[0], the value of names_[0], literals_[1] and so on.
  std::vector<std::string> literals_ = {""};
  std::vector<std::string> names_;
};

inline constexpr const char* kConstantTemplateFault =
    "--prompt-template has no {name}, so all prompts would be the same";

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_PROMPT_TEMPLATE_H_
