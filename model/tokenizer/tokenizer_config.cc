#include "model/tokenizer/tokenizer_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "model/support/ascii.h"
#include "model/tokenizer/file_limits.h"

namespace rote {
namespace {

void ReadNamedTokens(const Setting& file, TokenizerConfig& config) {
  const auto read = [&](const Setting& token) {
    config.special_tokens.insert(token.Token());
    return config.named_tokens.emplace_back(token.Token());
  };
  if (!file["bos_token"].is_null()) config.bos_token = read(file["bos_token"]);
  if (!file["eos_token"].is_null()) config.eos_token = read(file["eos_token"]);
  for (const char* role : {"unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (!file[role].is_null()) read(file[role]);
  }
  for (const auto& [role, token] : file.Members()) {
    if (role.ends_with("_token") && (token.is_string() || token.is_object())) read(token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    if (file[key].is_object()) {
      for (const auto& [role, token] : file[key].Members()) read(token);
    } else {
      for (const Setting& token : file[key].Items()) read(token);
    }
  }
}

int32_t ParseId(std::string_view key) {
  const size_t id = ParseWhole<size_t>(key).value_or(kMaxTokens);
  if (id >= kMaxTokens) {
    throw ModelError(fmt::format("added_tokens_decoder has the key {}, which is no token id from 0 to {}", Quote(key),
                                 kMaxTokens - 1));
  }
  return static_cast<int32_t>(id);
}

void ReadOlderFiles(const std::filesystem::path& folder, TokenizerConfig& config) {
  ReadSettingsIfPresent(folder / "special_tokens_map.json",
                        [&](const Setting& file) { ReadNamedTokens(file, config); });
  ReadSettingsIfPresent(folder / "added_tokens.json", [&](const Setting& file) {
    for (const auto& [content, id] : file.Members()) {
      if (content.empty()) throw ModelError("a token is empty");
      config.added_tokens.push_back({.id = id.Id(), .content = content});
    }
  });
}

}  // namespace

TokenizerConfig TokenizerConfig::Read(const std::filesystem::path& folder) {
  TokenizerConfig config;
  ReadSettingsIfPresent(folder / "tokenizer_config.json", [&](const Setting& file) {
    ReadNamedTokens(file, config);
    for (const auto& [id, token] : file["added_tokens_decoder"].Members()) {
      const AddedToken& added = config.added_tokens.emplace_back(ReadAddedToken(token, ParseId(id)));
      if (added.special) config.special_tokens.insert(added.content);
    }
    config.add_bos_token = file["add_bos_token"].Bool(config.add_bos_token);
    config.add_eos_token = file["add_eos_token"].Bool(config.add_eos_token);
    config.legacy = file["legacy"].Bool(config.legacy);
    if (!file["add_prefix_space"].is_null()) config.add_prefix_space = file["add_prefix_space"].Bool(true);
  });
  // As in transformers, the two older files count only where there is no added_tokens_decoder, and then they win.
  config.added_tokens_have_flags = !config.added_tokens.empty();
  if (config.added_tokens.empty()) ReadOlderFiles(folder, config);
  std::multimap<int32_t, AddedToken> by_id;  // Equal ids keep their order.
  for (const AddedToken& token : config.added_tokens) by_id.emplace(token.id, token);
  std::ranges::copy(std::views::values(by_id), config.added_tokens.begin());
  return config;
}

AddedToken ReadAddedToken(const Setting& token, int32_t id) {
  const Setting content = token["content"];
  if (content.String().empty()) content.Refuse("but a token cannot be empty");
  const bool special = token["special"].Bool(false);
  return {.id = id,
          .content = content.String(),
          .special = special,
          .normalized = token["normalized"].Bool(!special),
          .single_word = token["single_word"].Bool(false),
          .lstrip = token["lstrip"].Bool(false),
          .rstrip = token["rstrip"].Bool(false)};
}

}  // namespace rote
