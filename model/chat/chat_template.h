#ifndef ROTE_MODEL_CHAT_CHAT_TEMPLATE_H_
#define ROTE_MODEL_CHAT_CHAT_TEMPLATE_H_

#include <array>
#include <chrono>
#include <filesystem>
#include <memory>
#include <string_view>

#include "model/support/json.h"
#include "model/tokenizer/marked_text.h"

namespace rote {

class GgufFile;

inline constexpr std::array<std::string_view, 7> kStandardRoles = {"system",    "user",    "assistant", "tool",
                                                                   "developer", "ipython", "function"};

struct ChatOptions {
  std::chrono::year_month_day date = std::chrono::year{2025} / 1 / 1;  // What strftime_now sees.
  bool allow_special = false;                                          // Leaves the messages' text unmarked.
};

// A model's Jinja chat template, rendered as transformers' apply_chat_template does.
class ChatTemplate {
 public:
  // Null if the model has no template. Throws ModelError if it has one that cannot be parsed.
  // A folder that names no special tokens takes those of `tokenizer_folder`, if that is given.
  static std::unique_ptr<ChatTemplate> Load(const std::filesystem::path& folder,
                                            const std::filesystem::path& tokenizer_folder = {});
  static std::unique_ptr<ChatTemplate> Load(const GgufFile& file);

  virtual ~ChatTemplate() = default;

  // `messages` is a list in OpenAI's shape. `arguments` is an object of further variables, or null; unless it says
  // otherwise, add_generation_prompt is true. Text from either is marked as the user's. The template's own
  // raise_exception becomes an InputError. May be called from several threads.
  [[nodiscard]] virtual MarkedText Render(const Json& messages, const Json& arguments,
                                          const ChatOptions& options) const = 0;

  // Whether the template that these arguments choose names the role.
  [[nodiscard]] virtual bool KnowsRole(std::string_view role, const Json& arguments) const = 0;
};

}  // namespace rote

#endif  // ROTE_MODEL_CHAT_CHAT_TEMPLATE_H_
