#include "model/chat/template_files.h"

#include "model/support/file.h"
#include "model/support/folder_files.h"
#include "model/tokenizer/setting.h"

namespace rote {
namespace {

void AddTemplates(const Setting& listed, const std::filesystem::path& file, TemplateFiles& files) {
  if (listed.is_string()) {
    files.templates["default"] = {file, listed.String()};
    return;
  }
  for (const Setting& entry : listed.Items()) {
    files.templates[entry["name"].String()] = {file, entry["template"].String()};
  }
}

void AddSpecialTokens(const Setting& config, TemplateFiles& files) {
  for (const auto& [name, token] : config.Members()) {
    if (name == "extra_special_tokens" && token.is_object()) AddSpecialTokens(token, files);
    if (!name.ends_with("_token") || token.is_bool()) continue;  // add_bos_token is a setting.
    if (token.is_null()) {
      files.special_tokens.erase(name);
    } else {
      files.special_tokens[name] = token.Token();
    }
  }
}

}  // namespace

TemplateFiles TemplateFiles::Read(const std::filesystem::path& folder, const std::filesystem::path& tokenizer_folder) {
  TemplateFiles files;
  for (const auto& [name, file] :
       {std::pair{"default", folder / "chat_template.jinja"}, std::pair{"tool_use", folder / kToolTemplateFile}}) {
    if (IsPresent(file)) files.templates[name] = {file, ReadWholeFile(file)};
  }
  if (const std::filesystem::path file = folder / "chat_template.json"; files.templates.empty()) {
    ReadSettingsIfPresent(file, [&](const Setting& json) { AddTemplates(json["chat_template"], file, files); });
  }
  const bool names_tokens =
      IsPresent(folder / "tokenizer_config.json") || IsPresent(folder / "special_tokens_map.json");
  const std::filesystem::path& config_folder = names_tokens || tokenizer_folder.empty() ? folder : tokenizer_folder;
  bool has_new_config = false;
  const std::filesystem::path config_file = config_folder / "tokenizer_config.json";
  ReadSettingsIfPresent(config_file, [&](const Setting& config) {
    if (files.templates.empty()) AddTemplates(config["chat_template"], config_file, files);
    if (!files.templates.empty()) AddSpecialTokens(config, files);
    has_new_config = !config["added_tokens_decoder"].is_null();
  });
  // As in transformers, the older file wins, but only beside a config of its own age.
  if (has_new_config || files.templates.empty()) return files;
  ReadSettingsIfPresent(config_folder / "special_tokens_map.json",
                        [&](const Setting& map) { AddSpecialTokens(map, files); });
  return files;
}

TemplateFiles TemplateFiles::Read(const GgufFile& file) {
  TemplateFiles files;
  for (const auto& [name, key] :
       {std::pair{"default", "tokenizer.chat_template"}, std::pair{"tool_use", "tokenizer.chat_template.tool_use"}}) {
    if (const auto* text = file.Find<std::string_view>(key)) files.templates[name] = {file.path(), std::string(*text)};
  }
  if (files.templates.empty()) return files;
  for (const auto& [name, role] : {std::pair{"bos_token", "bos"}, std::pair{"eos_token", "eos"},
                                   std::pair{"unk_token", "unknown"}, std::pair{"pad_token", "padding"}}) {
    const int32_t id = file.TokenId(role);
    if (id >= 0) files.special_tokens[name] = file.Required<GgufFile::Strings>("tokenizer.ggml.tokens")[id];
  }
  return files;
}

}  // namespace rote
