#ifndef ROTE_MODEL_CHAT_TEMPLATE_FILES_H_
#define ROTE_MODEL_CHAT_TEMPLATE_FILES_H_

#include <filesystem>
#include <map>
#include <string>

#include "model/formats/gguf.h"

namespace rote {

struct TemplateSource {
  std::filesystem::path file;
  std::string text;
};

// A model's templates by name, empty if it has none. A lone template is called "default". Throws ModelError.
std::map<std::string, TemplateSource> ReadTemplates(const std::filesystem::path& folder);
std::map<std::string, TemplateSource> ReadTemplates(const GgufFile& file);

// bos_token and the like, by name. Throws ModelError.
std::map<std::string, std::string> ReadSpecialTokens(const std::filesystem::path& folder);
std::map<std::string, std::string> ReadSpecialTokens(const GgufFile& file);

}  // namespace rote

#endif  // ROTE_MODEL_CHAT_TEMPLATE_FILES_H_
