#ifndef ROTE_MODEL_CHAT_TEMPLATE_FILES_H_
#define ROTE_MODEL_CHAT_TEMPLATE_FILES_H_

#include <filesystem>
#include <map>
#include <string>

#include "model/weights/gguf.h"

namespace rote {

struct TemplateSource {
  std::filesystem::path file;
  std::string text;
};

struct TemplateFiles {
  // Both throw ModelError.
  static TemplateFiles Read(const std::filesystem::path& folder, const std::filesystem::path& tokenizer_folder);
  static TemplateFiles Read(const GgufFile& file);

  std::map<std::string, TemplateSource> templates;    // By name. A lone template is called "default".
  std::map<std::string, std::string> special_tokens;  // bos_token and the like.
};

}  // namespace rote

#endif  // ROTE_MODEL_CHAT_TEMPLATE_FILES_H_
