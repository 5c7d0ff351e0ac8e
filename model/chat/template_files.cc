#include "model/chat/template_files.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "kernels/error.h"
#include "model/formats/json.h"

namespace rote {
namespace {

// A broken link counts, so that reading it reports the fault.
bool IsPresent(const std::filesystem::path& file) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(file, ignored));
}

Json ReadIfPresent(const std::filesystem::path& file) {
  return IsPresent(file) ? ReadModelJsonObject(file) : Json::object();
}

bool HasString(const Json& object, const char* key) { return object.contains(key) && object[key].is_string(); }

std::map<std::string, TemplateSource> ReadTemplatesInJson(const std::filesystem::path& file) {
  const Json listed = ReadIfPresent(file).value("chat_template", Json());
  if (listed.is_string()) return {{"default", {file, listed.get<std::string>()}}};
  std::map<std::string, TemplateSource> templates;
  for (const Json& entry : listed) {
    if (!HasString(entry, "name") || !HasString(entry, "template")) {
      throw ModelError(fmt::format("{}: chat_template must be a string, or a list of objects with name and template",
                                   file.string()));
    }
    templates[entry["name"].get<std::string>()] = {file, entry["template"].get<std::string>()};
  }
  return templates;
}

void AddSpecialTokens(const Json& config, const std::filesystem::path& file,
                      std::map<std::string, std::string>& tokens) {
  for (const auto& [name, token] : config.items()) {
    if (name == "extra_special_tokens" && token.is_object()) AddSpecialTokens(token, file, tokens);
    if (!name.ends_with("_token") || token.is_boolean()) continue;  // add_bos_token is a setting.
    if (token.is_null()) {
      tokens.erase(name);
    } else if (token.is_string() || HasString(token, "content")) {
      tokens[name] = (token.is_string() ? token : token["content"]).get<std::string>();
    } else {
      throw ModelError(fmt::format("{}: {} must be a string, or an object with content", file.string(), name));
    }
  }
}

}  // namespace

std::map<std::string, TemplateSource> ReadTemplates(const std::filesystem::path& folder) {
  std::map<std::string, TemplateSource> templates;
  for (const auto& [name, file] : {std::pair{"default", folder / "chat_template.jinja"},
                                   std::pair{"tool_use", folder / "additional_chat_templates/tool_use.jinja"}}) {
    if (IsPresent(file)) templates[name] = {file, ReadModelFile(file)};
  }
  if (templates.empty()) templates = ReadTemplatesInJson(folder / "chat_template.json");
  if (templates.empty()) templates = ReadTemplatesInJson(folder / "tokenizer_config.json");
  return templates;
}

std::map<std::string, std::string> ReadSpecialTokens(const std::filesystem::path& folder) {
  std::map<std::string, std::string> tokens;
  const std::filesystem::path config_file = folder / "tokenizer_config.json";
  const Json config = ReadIfPresent(config_file);
  AddSpecialTokens(config, config_file, tokens);
  // As in transformers, the older file wins, but only beside a config of its own age.
  if (!config.contains("added_tokens_decoder")) {
    const std::filesystem::path map_file = folder / "special_tokens_map.json";
    AddSpecialTokens(ReadIfPresent(map_file), map_file, tokens);
  }
  return tokens;
}

std::map<std::string, TemplateSource> ReadTemplates(const GgufFile& file) {
  std::map<std::string, TemplateSource> templates;
  for (const auto& [name, key] :
       {std::pair{"default", "tokenizer.chat_template"}, std::pair{"tool_use", "tokenizer.chat_template.tool_use"}}) {
    if (const auto* text = file.Find<std::string_view>(key)) templates[name] = {file.path(), std::string(*text)};
  }
  return templates;
}

std::map<std::string, std::string> ReadSpecialTokens(const GgufFile& file) {
  std::map<std::string, std::string> tokens;
  for (const auto& [name, role] : {std::pair{"bos_token", "bos"}, std::pair{"eos_token", "eos"},
                                   std::pair{"unk_token", "unknown"}, std::pair{"pad_token", "padding"}}) {
    const int32_t id = file.TokenId(role);
    if (id >= 0) tokens[name] = file.Required<GgufFile::Strings>("tokenizer.ggml.tokens")[id];
  }
  return tokens;
}

}  // namespace rote
