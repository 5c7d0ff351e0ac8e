#ifndef ROTE_MODEL_TOKENIZER_TOKENIZER_CONFIG_H_
#define ROTE_MODEL_TOKENIZER_TOKENIZER_CONFIG_H_

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model/tokenizer/added_tokens.h"
#include "model/tokenizer/setting.h"

namespace rote {

// What tokenizer_config.json, special_tokens_map.json and added_tokens.json say. Any of them may be absent.
struct TokenizerConfig {
  static TokenizerConfig Read(const std::filesystem::path& folder);

  std::string bos_token;  // Empty if not named.
  std::string eos_token;
  std::set<std::string> special_tokens;   // All that are named for a role, or listed as special.
  std::vector<std::string> named_tokens;  // The former, in the order in which transformers adds those that are new.
  std::vector<AddedToken> added_tokens;   // By id.
  bool added_tokens_have_flags = false;

  // The rest applies to tokenizer.model only: tokenizer.json describes itself.
  bool add_bos_token = true;
  bool add_eos_token = false;
  bool legacy = false;  // Prefixes every stretch between added tokens, not only the first.
  std::optional<bool> add_prefix_space;
};

// From an object with `content` and the flags.
AddedToken ReadAddedToken(const Setting& token, int32_t id);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_TOKENIZER_CONFIG_H_
