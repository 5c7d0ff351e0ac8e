#ifndef ROTE_ENGINE_REQUEST_FIELDS_H_
#define ROTE_ENGINE_REQUEST_FIELDS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/request/request.h"
#include "model/support/json.h"

namespace rote {

// Seeds stay below this, so that readers that hold JSON numbers in doubles keep them exact.
inline constexpr uint64_t kSeedLimit = uint64_t{1} << 53;
inline constexpr int kMaxSamples = 1 << 16;

struct Seed {
  uint64_t value = 0;
  bool is_random = false;  // It is yet to be drawn.
};

struct Switch {
  bool is_on = false;
};

// What a template or a constraint takes as JSON. Null if it is absent.
using SharedJson = std::shared_ptr<const Json>;

// What flags, a row or an OpenAI body ask for, whatever the model. Each member has its entry in settings.cc.
struct RequestFields {
  std::optional<std::string> prompt;
  SharedJson messages;
  std::optional<std::vector<int32_t>> prompt_token_ids;
  std::optional<std::string> continuation;
  std::optional<std::string> system;
  std::optional<std::vector<std::string>> images;
  std::optional<bool> raw;
  std::optional<bool> allow_special;
  std::optional<bool> continue_final_message;
  SharedJson template_args;
  SharedJson tools;
  SharedJson tool_choice;
  std::optional<bool> parallel_tool_calls;
  std::optional<Switch> think;
  std::optional<std::string> reasoning_effort;
  std::optional<std::chrono::year_month_day> date;

  std::optional<int> max_tokens;
  std::optional<int> min_tokens;
  std::optional<int> thinking_budget;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<std::vector<TokenBias>> logit_bias;
  std::optional<Seed> seed;
  std::optional<int> samples;
  std::optional<std::vector<std::string>> stop;
  std::optional<std::vector<int32_t>> stop_token_ids;
  std::optional<bool> ignore_eos;
  std::optional<int> logprobs;  // -1 turns a default off.
  SharedJson schema;
  SharedJson choices;
  SharedJson regex;
  SharedJson response_format;

  // No setting: max_tokens is a command's own default, which thinking does not use up.
  bool has_usual_length = false;

  // The schema, list of choices or regular expression that the answer is held to, or null.
  [[nodiscard]] const Json* constraint() const;
  [[nodiscard]] bool offers_tools() const;
  [[nodiscard]] bool requires_call() const;
  [[nodiscard]] bool may_mask_tokens() const { return schema || regex || response_format; }
  [[nodiscard]] bool asks_to_sample() const { return temperature || top_k || top_p || min_p; }
};

// A request's own fields, and the defaults for those that it lacks. Throws InputError unless they make one request.
RequestFields WithDefaults(RequestFields own, const RequestFields& defaults);

// Throws InputError for what cannot go with the fields' schema or choices.
void CheckBesideConstraint(const RequestFields& fields);

uint64_t RandomSeed();

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_FIELDS_H_
