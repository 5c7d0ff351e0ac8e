#include "engine/draft_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "engine/engine.h"

namespace rote {
namespace {

constexpr int kMostSequences = 16;
constexpr int kMostKvTokens = 32768;

// Follows one answer. Between drafts its sequence waits, and keeps its cache.
class Guessing final : public Responder {
 public:
  Guessing(Odds& odds, const Model& model)
      : odds_(&odds), vocab_(model.spec.vocab), takes_masks_(model.tokenizer != nullptr) {}

  [[nodiscard]] bool is_done() const { return left_ == 0; }

  void Aim(Draft& draft) {
    draft_ = &draft;
    left_ = draft.most;
  }

  // It also serves later drafts.
  Turn Start() override {
    const std::span<const int32_t> known = draft_->known;
    const int length = static_cast<int>(known.size());
    const auto kept = static_cast<int>(std::ranges::mismatch(known, fed_).in1 - known.begin());
    fed_.resize(kept);
    for (const int32_t token : known.subspan(kept)) fed_.push_back(token);
    Turn turn{Turn::Kind::kFeed, kept, {fed_.begin() + kept, fed_.end()}, length - 1, length + left_, true};
    std::ranges::replace_if(turn.tokens, [&](int32_t token) { return token >= vocab_; }, 0);
    return turn;
  }

  void Ask(SampleBatch& batch) override {
    draft_->generation->Ask(batch, draft_->tokens);
    SampleRow& row = batch.rows.back();
    row.top_logprobs = -1;
    if (!takes_masks_) batch.allowed.back() = {};
    const auto is_foreign = [&](const SeenToken& seen) { return seen.token >= vocab_; };
    if (std::ranges::any_of(std::span(batch.seen).last(row.seen_count), is_foreign)) row.seen_count = 0;
    if (row.forced_token >= vocab_) row.forced_token = -1;
  }

  Turn Take(const Sampled& sampled) override {
    fed_.push_back(sampled.token);
    draft_->Add(sampled.token, *odds_);
    --left_;
    return {};
  }

  Result TakeResult() override { return {}; }

 private:
  Odds* odds_;
  int vocab_;
  bool takes_masks_;
  Draft* draft_ = nullptr;
  int left_ = 0;
  std::vector<int32_t> fed_;
};

class DraftModel final : public ModelDrafter {
 public:
  DraftModel(LoadedModel& loaded, int sequences, int length)
      : model_(&loaded.model()),
        length_(length),
        engine_(loaded,
                {.max_batch = sequences,
                 .prefill_chunk = loaded.backend().Info().queues_work ? 2048 : 0,
                 .kv_tokens = std::min(sequences * (length + 2 * kPageTokens), kMostKvTokens),
                 .speculates = false},
                {.requests = sequences, .longest_request = length, .tile_tokens = 0}) {}

  [[nodiscard]] int most_sequences() const override { return engine_.max_batch(); }

  void Extend(std::span<Draft> drafts) override {
    for (Draft& draft : drafts) {
      if (!draft.is_open() || std::ssize(draft.known) + draft.most > length_) continue;
      if (const auto found = followers_.find(draft.sequence); found != followers_.end()) {
        found->second.responder->Aim(draft);
        engine_.Feed(found->second.id, found->second.responder->Start());
        continue;
      }
      auto responder = std::make_unique<Guessing>(odds(), *model_);
      responder->Aim(draft);
      Follower& follower = followers_[draft.sequence] = {.responder = responder.get()};
      follower.id = engine_.Submit(std::move(responder), {}, nullptr);
    }
    while (engine_.Step()) {
    }
    // The cache had no room for these.
    for (const Draft& draft : drafts) {
      const auto found = followers_.find(draft.sequence);
      if (found != followers_.end() && !found->second.responder->is_done()) Forget(draft.sequence);
    }
  }

  void Forget(SequenceId sequence) override {
    if (const auto follower = followers_.extract(sequence)) engine_.Cancel(follower.mapped().id);
  }

 private:
  struct Follower {
    SequenceId id = 0;  // In its own engine.
    Guessing* responder = nullptr;
  };

  const Model* model_;
  int length_;
  Engine engine_;
  std::map<SequenceId, Follower> followers_;
};

}  // namespace

void RefuseOtherVocabulary(const Model& model, const Model& draft) {
  const auto refuse = [](const std::string& difference) {
    throw InputError(fmt::format("--draft needs a model with the same vocabulary, but {}", difference));
  };
  if (model.tokenizer == nullptr || draft.tokenizer == nullptr) {
    if (model.spec.vocab != draft.spec.vocab) {
      refuse(fmt::format("it has {} tokens and the model {}", draft.spec.vocab, model.spec.vocab));
    }
    return;
  }
  for (int32_t token = 0; token < std::max(model.tokenizer->size(), draft.tokenizer->size()); ++token) {
    if (model.tokenizer->TokenBytes(token) != draft.tokenizer->TokenBytes(token)) {
      refuse(fmt::format("their token {} differs", token));
    }
  }
}

std::unique_ptr<ModelDrafter> MakeDraftModel(LoadedModel& draft, int sequences, int sequence_length) {
  return std::make_unique<DraftModel>(draft, std::min(sequences, kMostSequences),
                                      std::min({sequence_length, draft.model().spec.context, kMostKvTokens}));
}

}  // namespace rote
