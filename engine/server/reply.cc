#include "engine/server/reply.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

namespace rote {
namespace {

// OpenAI's clients know an answer that was cut short by its finish_reason, even within thinking or a schema.
void ThrowIfFailed(const Result& result) {
  if (!result.error || (result.error->code() == "truncated" && result.finish_reason == FinishReason::kLength)) return;
  throw Error(*result.error);
}

// A thought's last line break only parts it from the next, if one comes.
std::optional<std::string> TakeReasoning(std::string& unsent) {
  const size_t size = unsent.size() - (unsent.ends_with('\n') ? 1 : 0);
  if (size == 0) return std::nullopt;
  std::string taken = unsent.substr(0, size);
  unsent.erase(0, size);
  return taken;
}

Json BareChoice(size_t index, Json delta) {
  return {{"index", index}, {"delta", std::move(delta)}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
}

// Clients join the strings of a choice's deltas, so what is no new text comes once.
void MakeDelta(Json& choice, bool is_first) {
  Json delta = std::move(choice["message"]);
  choice.erase("message");
  delta.erase("refusal");
  delta.erase("role");
  if (!is_first && (delta["content"].is_null() || delta.value("content", "").empty())) delta.erase("content");
  for (size_t index = 0; delta.contains("tool_calls") && index < delta["tool_calls"].size(); ++index) {
    delta["tool_calls"][index]["index"] = index;
  }
  choice["delta"] = std::move(delta);
}

}  // namespace

Reply::Reply(const ApiCall& call, const Tokenizer& tokenizer, std::string model_name)
    : call_(&call),
      tokenizer_(&tokenizer),
      model_name_(std::move(model_name)),
      id_(OpenAiId(call.endpoint, fmt::format("{:014x}{:014x}", RandomSeed(), RandomSeed()))),
      created_(std::time(nullptr)),
      // A choice that has no sequence is an echo alone.
      choices_(call.prompts.size() * call.samples,
               {.unsent = {.result = Result{.text = "", .finish_reason = FinishReason::kLength}},
                .logprobs = CompletionLogprobs(tokenizer)}),
      prompt_logprobs_(call.prompts.size(), std::vector<TokenLogprobs>()),
      unfinished_(call.sequences.size()) {
  for (const auto& [prompt, sample] : call.sequences) {
    sample ? choices_[prompt * call.samples + *sample].unsent.result.reset() : prompt_logprobs_[prompt].reset();
  }
}

void Reply::Add(Ticket::News news) {
  for (auto& [sequence, made] : news) {
    if (made.result) {
      ThrowIfFailed(*made.result);
      --unfinished_;
    }
    const auto& [prompt, sample] = call_->sequences[sequence];
    if (sample) {
      AddToChoice(std::move(made), choices_[prompt * call_->samples + *sample].unsent);
    } else if (made.result) {
      prompt_logprobs_[prompt] = std::move(made.result->logprobs);
    }
  }
}

void Reply::AddToChoice(SequenceNews news, SequenceNews& unsent) {
  unsent.text += news.text;
  unsent.reasoning += news.reasoning;
  std::ranges::move(news.logprobs, std::back_inserter(unsent.logprobs));
  if (news.result) completion_tokens_ += news.result->tokens.size();
  unsent.result = std::move(news.result);
}

Json Reply::TakeBody() {
  Json choices = Json::array();
  for (size_t index = 0; index < choices_.size(); ++index) {
    choices.push_back(Describe(index, std::move(choices_[index].unsent.result).value_or(Result()), /*is_first=*/true));
  }
  Json body = Envelope(std::move(choices));
  body["usage"] = Usage();
  return body;
}

std::vector<Json> Reply::TakeChunks() {
  std::vector<Json> chunks;
  // OpenAI's client needs the choices to open in order, and counts the logprobs of an opening chunk twice.
  if (call_->endpoint == Endpoint::kChat && !std::exchange(has_opened_, true)) {
    for (size_t index = 0; index < choices_.size(); ++index) {
      chunks.push_back(Envelope(Json::array({BareChoice(index, {{"role", "assistant"}})})));
    }
  }
  for (size_t index = 0; index < choices_.size(); ++index) {
    std::optional<Json> choice = TakeChunkOf(index);
    if (!choice) continue;
    // That client also reports the last call as done only if the finish_reason comes in a later chunk.
    if (choice->contains("delta") && choice->at("delta").contains("tool_calls")) {
      Json ending = BareChoice(index, Json::object());
      std::swap(ending["finish_reason"], choice->at("finish_reason"));
      chunks.push_back(Envelope(Json::array({std::exchange(*choice, std::move(ending))})));
    }
    chunks.push_back(Envelope(Json::array({*std::move(choice)})));
  }
  if (is_complete() && call_->streams_usage) chunks.emplace_back(Envelope(Json::array()))["usage"] = Usage();
  return chunks;
}

std::optional<Json> Reply::TakeChunkOf(size_t index) {
  Choice& choice = choices_[index];
  if (choice.has_ended || !prompt_logprobs_[index / call_->samples]) return std::nullopt;
  SequenceNews& unsent = choice.unsent;
  const bool is_last = unsent.result.has_value();
  Result part = std::move(unsent.result).value_or(Result());
  part.text = std::exchange(unsent.text, {});
  part.reasoning = TakeReasoning(unsent.reasoning);
  if (!is_last && part.text->empty() && !part.reasoning) return std::nullopt;
  part.logprobs = std::exchange(unsent.logprobs, {});

  const bool is_first = !std::exchange(choice.has_started, true);
  choice.has_ended = is_last;
  Json described = Describe(index, part, is_first);
  if (!is_last) described["finish_reason"] = nullptr;
  if (call_->endpoint == Endpoint::kChat) MakeDelta(described, is_first);
  return described;
}

Json Reply::Describe(size_t index, const Result& part, bool is_first) {
  const size_t prompt = index / call_->samples;
  const auto& [request, echo] = call_->prompts[prompt];
  Json choice = OpenAiChoice(call_->endpoint, request, part, *tokenizer_, index);
  if (call_->endpoint == Endpoint::kChat) {
    if (part.reasoning) choice["message"]["reasoning_content"] = *part.reasoning;
    return choice;
  }
  if (is_first) choice["text"] = echo + part.text.value_or("");
  if (request.logprobs < 0) return choice;
  CompletionLogprobs& logprobs = choices_[index].logprobs;
  if (is_first && call_->echoes) ListEcho(prompt, logprobs);
  logprobs.AddAnswer(part.logprobs);
  // Harnesses ask for one token after an echo, and drop the last entry unseen. It must not be one of the prompt's.
  if (call_->echoes && part.end_token) logprobs.AddAnswer({&*part.end_token, 1});
  choice["logprobs"] = logprobs.Take();
  return choice;
}

void Reply::ListEcho(size_t prompt, CompletionLogprobs& logprobs) const {
  const auto& [request, echo] = call_->prompts[prompt];
  std::vector<TokenLogprobs> scored = prompt_logprobs_[prompt].value_or(std::vector<TokenLogprobs>());
  for (TokenLogprobs& token : scored) token.top.resize(request.logprobs);
  logprobs.AddPrompt(echo, request.prompt.front(), scored);
}

Json Reply::Envelope(Json choices) const {
  Json body = OpenAiEnvelope(call_->endpoint, std::move(choices), nullptr, call_->prompts.front().request.seed);
  body.update({{"id", id_}, {"created", created_}, {"model", model_name_}});
  if (call_->streams && call_->endpoint == Endpoint::kChat) body["object"] = "chat.completion.chunk";
  return body;
}

Json Reply::Usage() const {
  size_t prompt_tokens = 0;
  for (const ApiCall::Prompt& prompt : call_->prompts) prompt_tokens += prompt.request.prompt.size();
  return OpenAiUsage(prompt_tokens, completion_tokens_);
}

}  // namespace rote
