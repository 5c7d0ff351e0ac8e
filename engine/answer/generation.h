#ifndef ROTE_ENGINE_ANSWER_GENERATION_H_
#define ROTE_ENGINE_ANSWER_GENERATION_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/answer/call_filter.h"
#include "engine/answer/stop_strings.h"
#include "engine/answer/thinking.h"
#include "engine/constraint/token_index.h"
#include "engine/execute/loaded_model.h"
#include "engine/execute/sample_batch.h"
#include "engine/request/request.h"
#include "model/families/families.h"
#include "model/tokenizer/tokenizer.h"

namespace rote {

// One request's answer as it grows: what to sample next, the text so far, and when to stop.
class Generation {
 public:
  using TextListener = std::function<void(std::string_view text)>;
  using LogprobsListener = std::function<void(const TokenLogprobs& token)>;

  // `tokenizer` and `on_text` may be null. The answer fails if it needs more than `kv_tokens` of KV.
  Generation(const Request& request, const Tokenizer* tokenizer, std::span<const int32_t> end_tokens, int kv_tokens,
             TextListener on_text);

  // Keeps thinking apart from the text if the chat prompt ends by opening it, or the answer starts by doing so.
  // Needs a tokenizer. `on_reasoning` may be null.
  void SeparateThinking(const Request& request, const ThinkingMarks& marks, TextListener on_reasoning);

  // It gets each entry of the result's logprobs as that is added.
  void WatchLogprobs(LogprobsListener on_logprobs) { on_logprobs_ = std::move(on_logprobs); }

  // Appends the tokens that its biases and penalties apply to.
  SampleRow NextSample(std::vector<SeenToken>& seen, std::span<const int32_t> drafts = {}) const;
  Allowed NextAllowed(std::span<const int32_t> drafts = {});
  // With drafts, those two give what they would once it has accepted them, if that leaves this as it is all along.
  using Premise = std::pair<bool, int32_t>;
  [[nodiscard]] Premise premise() const { return {thinking_.is_at_answer(), thinking_.forced_token()}; }
  void Ask(SampleBatch& batch, std::span<const int32_t> drafts = {}) {
    batch.Add(NextSample(batch.seen, drafts), NextAllowed(drafts));
  }

  [[nodiscard]] std::span<const int32_t> end_tokens() const { return end_tokens_; }
  [[nodiscard]] int token_count() const { return static_cast<int>(result_.tokens.size()); }

  // `logprobs` may be null if the request wants none. Returns whether the answer has ended, as those below do.
  bool Accept(int32_t token, const SampleLogprobs* logprobs);

  // Null unless a choice comes next.
  std::shared_ptr<const Labels> NextChoices(const Model& model);
  // The values of an enum, if `token` holds their opening quote. They would come in its place. Else null.
  std::shared_ptr<const Labels> ValuesOpenedBy(int32_t token, const LoadedModel& loaded);
  // Whether the answer may take each label. One that goes on past its closing quote may break the schema.
  std::vector<bool> Fitting(const Labels& labels);
  // Whether a token may still come before a choice: the one that opens thinking, or line breaks after thinking.
  [[nodiscard]] bool may_lead_in() const;
  [[nodiscard]] bool LeadsIn(int32_t token) const;
  // `logprobs` has an entry for each of the label's tokens.
  bool AcceptLabel(const Label& label, std::vector<TokenLogprobs> logprobs);
  bool Fail(Error error);

  Result TakeResult() { return std::move(result_); }

 private:
  SeenToken& EntryFor(int32_t token);
  void NoteSeen(int32_t token, int times_generated);
  [[nodiscard]] int room() const { return std::min(length_limit(), tokens_that_fit_) - token_count(); }
  [[nodiscard]] int length_limit() const;
  bool EndsBeforeNextValue(std::string_view text);
  void Record(TokenLogprobs token);
  void AddText(int32_t token);
  void AddToAnswer(std::string_view text);
  [[nodiscard]] bool may_stop() const { return std::ssize(result_.tokens) > min_tokens_; }
  void PassMark(bool ends_thought);
  void Emit(std::string_view text);
  void Show(std::string_view text);
  bool EndIfOver();
  bool EndIfFull();
  bool End(FinishReason reason);
  [[nodiscard]] std::optional<Error> FindUnfinished(FinishReason reason) const;

  const Tokenizer* tokenizer_;
  SampleRow sample_;
  int min_tokens_;
  int max_tokens_;
  std::optional<int> answer_tokens_;
  int tokens_that_fit_;
  int kv_tokens_;
  std::span<const int32_t> model_end_tokens_;
  std::vector<int32_t> end_tokens_;  // Those that end this answer.
  bool keeps_special_;
  bool continues_text_;
  std::optional<TextDecoder> decoder_;
  StopStrings stops_;
  std::optional<CallFilter> calls_;
  TextListener on_text_;
  LogprobsListener on_logprobs_;
  Thinking thinking_;
  std::string leading_space_;       // Held back while thinking may still open, which drops it.
  bool skips_line_breaks_ = false;  // Those after </think> belong to the mark.
  std::optional<Matcher> matcher_;
  bool may_think_first_;
  std::vector<SeenToken> seen_;
  std::unordered_map<int32_t, size_t> seen_index_;
  Result result_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_GENERATION_H_
