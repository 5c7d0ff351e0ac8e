#include "engine/request/other_keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <vector>

#include "engine/request/settings.h"

namespace rote {
namespace {

struct LackingSetting {
  std::string_view key;
  std::string_view idle_values = "[]";  // A JSON list.
  std::string_view advice = "remove it";
};

// What a user of OpenAI's API, vLLM, transformers or llama.cpp would expect to change the answer.
constexpr auto kLackingSettings = std::to_array<LackingSetting>({
    {"add_generation_prompt", "[true]", "put it in template_args, or use continue_final_message"},
    {"add_special_tokens"},
    {"allowed_token_ids"},
    {"audio"},
    {"bad_words", "[[]]", "use logit_bias"},
    {"bad_words_ids", "[[]]", "use logit_bias"},
    {"best_of", "[1]"},
    {"chat_template"},
    {"chat_template_kwargs", "[{}]", "use template_args"},
    {"choice", "[]", "use choices, which is a list"},
    {"do_sample", "[]", "use temperature"},
    {"ebnf"},
    {"echo", "[false]"},
    {"enable_thinking", "[]", "use think"},
    {"eos_token_id", "[]", "use stop_token_ids"},
    {"extra_body", "[{}]", "put its settings in the request itself"},
    {"function_call", R"(["none", "auto"])"},
    {"functions", "[[]]"},
    {"generation_config", "[{}]", "put its settings in the request itself"},
    {"guided_choice", "[]", "use choices"},
    {"guided_decoding", "[]", "use schema or choices"},
    {"guided_grammar"},
    {"guided_json", "[]", "use schema"},
    {"guided_regex"},
    {"include_stop_str_in_output", "[false]"},
    {"json_schema", "[]", "use schema"},
    {"length_penalty", "[1]"},
    {"logits_processors", "[[]]"},
    {"lora"},
    {"lora_path"},
    {"lora_request"},
    {"max_completion_tokens", "[]", "use max_tokens"},
    {"max_new_tokens", "[]", "use max_tokens"},
    {"min_new_tokens", "[]", "use min_tokens"},
    {"mirostat", "[0]"},
    {"modalities", R"([["text"]])"},
    {"n_predict", "[]", "use max_tokens"},
    {"no_repeat_ngram_size", "[0]"},
    {"num_beams", "[1]"},
    {"num_predict", "[]", "use max_tokens"},
    {"num_return_sequences", "[1]", "use n"},
    {"parallel_tool_calls", "[true, false]"},
    {"prediction"},
    {"prompt_logprobs", "[]", "use rote score"},
    {"quantize"},
    {"regex"},
    {"repeat_penalty", "[1]", "use repetition_penalty"},
    {"sampling_params", "[{}]", "put its settings in the request itself"},
    {"skip_special_tokens", "[true]", "raw and allow_special keep special tokens, and nothing else does"},
    {"spaces_between_special_tokens", "[true]"},
    {"stop_sequences", "[[]]", "use stop"},
    {"stop_strings", "[[]]", "use stop"},
    {"structured_outputs", "[]", "use schema or choices"},
    {"suffix", R"([""])"},
    {"suppress_tokens", "[[]]", "use logit_bias"},
    {"system_prompt", R"([""])", "use system"},
    {"thinking_token_budget", "[]", "use thinking_budget"},
    {"tool_choice", R"(["none", "auto"])"},
    {"tools", "[[]]", "put it in template_args"},
    {"top_logprobs", "[]", "use logprobs"},
    {"truncate_prompt_tokens"},
    {"typical_p", "[1]"},
    {"use_beam_search", "[false]"},
    {"verbosity"},
    {"web_search_options"},
});

const LackingSetting* FindLacking(std::string_view key) {
  const auto* lacking = std::ranges::find(kLackingSettings, key, &LackingSetting::key);
  return lacking == kLackingSettings.end() ? nullptr : lacking;
}

std::string WithoutCaseOrSeparators(std::string_view key) {
  std::string letters;
  for (const unsigned char c : key) {
    if (c != '_' && c != '-' && c != ' ') letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

// One letter added, dropped or changed, or two neighbours swapped.
bool IsOneEditApart(std::string_view a, std::string_view b) {
  const auto [a_differs, b_differs] = std::ranges::mismatch(a, b);
  a = {a_differs, a.end()};
  b = {b_differs, b.end()};
  if (a.empty() || b.empty()) return a.size() + b.size() == 1;
  if (a.substr(1) == b || a == b.substr(1) || a.substr(1) == b.substr(1)) return true;
  return a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0] && a.substr(2) == b.substr(2);
}

// Each key that rote reads, with its bare letters. A lone letter has no near misses.
std::vector<std::pair<std::string_view, std::string>> KnownKeys() {
  std::vector<std::pair<std::string_view, std::string>> keys = {{"id", "id"}, {"metadata", "metadata"}};
  for (const RequestSetting& setting : RequestSettings()) {
    if (setting.key.size() > 1) keys.emplace_back(setting.key, WithoutCaseOrSeparators(setting.key));
  }
  return keys;
}

}  // namespace

std::optional<std::string> FaultAsOtherKey(std::string_view key) {
  if (const LackingSetting* lacking = FindLacking(key)) {
    return fmt::format("rote does not support the setting {}; {}", key, lacking->advice);
  }
  // Short names are one edit from ordinary words: "step", "data", "row", "topic".
  constexpr size_t kShortestWithTypos = 6;
  static const auto kKnownKeys = KnownKeys();
  const std::string given = WithoutCaseOrSeparators(key);
  for (const auto& [known, letters] : kKnownKeys) {
    if (key == known) return fmt::format("{} belongs to the row, not to its body", key);
    if (given == letters || (letters.size() >= kShortestWithTypos && IsOneEditApart(given, letters))) {
      return fmt::format("unknown key {}; did you mean {}?", AbridgeJson(key), known);
    }
  }
  return std::nullopt;
}

bool AsksForNothing(const JsonMember& member) {
  const LackingSetting* lacking = FindLacking(member.key);
  if (lacking == nullptr) return false;
  const Json idle = ParseJson(lacking->idle_values);
  return std::ranges::count(idle.get_ref<const Json::array_t&>(), member.value.Parse()) > 0;
}

}  // namespace rote
