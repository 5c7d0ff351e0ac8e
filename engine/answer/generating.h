#ifndef ROTE_ENGINE_ANSWER_GENERATING_H_
#define ROTE_ENGINE_ANSWER_GENERATING_H_

#include <memory>
#include <optional>
#include <vector>

#include "engine/answer/generation.h"
#include "engine/answer/label_search.h"
#include "engine/answer/responder.h"

namespace rote {

// Where an answer is written.
struct AnswerRoom {
  const LoadedModel* loaded = nullptr;
  int context = 0;  // The length that its sequence may reach.
  int kv_tokens = 0;
};

// An answer, with its thinking kept apart if the model has any. The listeners may be null.
Generation StartGeneration(const Request& request, const Model& model, int kv_tokens,
                           Generation::TextListener on_text = nullptr, Generation::TextListener on_reasoning = nullptr);

// All but the length and what fits.
LabelSearch::Settings SearchSettings(const Request& request, const AnswerRoom& room);

// Generates an answer token by token, and where labels come, finds the likeliest whole one.
class Generating final : public Responder {
 public:
  Generating(const Request& request, const AnswerRoom& room, Generation generation);

  Turn Start() override;
  void Ask(SampleBatch& batch) override;
  Turn Take(const Sampled& sampled) override;
  Result TakeResult() override;
  Generation* generation() override { return search_ ? nullptr : &generation_; }
  [[nodiscard]] int generated_tokens() const override { return generated_tokens_; }

 private:
  Turn TakeInSearch(LabelSearch& search, const Sampled& sampled);
  LabelSearch& StartSearch(std::shared_ptr<const Labels> labels);
  bool StartSearchForChoice();
  Turn GoOn(Turn feed);

  const LoadedModel* loaded_;
  std::vector<int32_t> prompt_;  // Until it starts.
  int prompt_length_;
  int grows_to_;
  LabelSearch::Settings search_settings_;
  Generation generation_;
  std::optional<LabelSearch> search_;
  std::vector<ChoiceScore> choice_scores_;
  int generated_tokens_ = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_GENERATING_H_
