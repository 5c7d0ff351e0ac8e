#include "engine/request/other_keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <vector>

#include "engine/request/settings.h"
#include "model/support/near_miss.h"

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
    {"functions", "[[]]", "use tools"},
    {"generation_config", "[{}]", "put its settings in the request itself"},
    {"guided_choice", "[]", "use choices"},
    {"guided_decoding", "[]", "use schema or choices"},
    {"guided_grammar"},
    {"guided_json", "[]", "use schema"},
    {"guided_regex", "[]", "use regex"},
    {"include_stop_str_in_output", "[false]"},
    {"json_schema", "[]", "use schema"},
    {"length_penalty", "[1]"},
    {"logits_processors", "[[]]"},
    {"lora", "[]", "give the job --adapter"},
    {"lora_path", "[]", "give the job --adapter"},
    {"lora_request", "[]", "give the job --adapter"},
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
    {"prediction"},
    {"prompt_logprobs", "[]", "use rote score"},
    {"quantize"},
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

// Each key that rote reads. A lone letter has no near misses.
std::vector<std::string_view> KnownKeys() {
  std::vector<std::string_view> keys = {"id", "metadata"};
  for (const RequestSetting& setting : RequestSettings()) {
    if (setting.key.size() > 1) keys.push_back(setting.key);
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
  for (const std::string_view known : kKnownKeys) {
    if (key == known) return fmt::format("{} belongs to the row, not to its body", key);
    if (IsNearMiss(key, known, kShortestWithTypos)) {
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
