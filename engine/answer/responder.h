#ifndef ROTE_ENGINE_ANSWER_RESPONDER_H_
#define ROTE_ENGINE_ANSWER_RESPONDER_H_

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <vector>

#include "engine/execute/sample_batch.h"
#include "engine/request/request.h"

namespace rote {

class Generation;

// How a sequence goes on.
struct Turn {
  enum class Kind : uint8_t {
    kAsBefore,
    kPause,  // The token just sampled is the last to be added to it by itself.
    kFeed,   // It keeps its first `kept` tokens and gets `tokens`. Only once every row that was asked for is taken.
    kEnd,
  };

  Kind kind = Kind::kAsBefore;
  int kept = 0;
  std::vector<int32_t> tokens;
  int first_scored = 0;         // As in Course.
  int grows_to = 0;             // As in Course.
  bool is_provisional = false;  // As in Course.

  static Turn End() { return {.kind = Kind::kEnd}; }
};

// Decides what one sequence computes, and makes a result of that. For each position whose logits it wants, in order,
// it is asked what to sample, and later takes what came of it.
class Responder {
 public:
  virtual ~Responder() = default;

  // A feed whose tokens are the prompt.
  virtual Turn Start() = 0;
  // Adds one row.
  virtual void Ask(SampleBatch& batch) = 0;
  virtual Turn Take(const Sampled& sampled) = 0;
  virtual Result TakeResult() = 0;

  // Whether it is shown each position's logits before it is asked, which makes the host wait for the device.
  [[nodiscard]] virtual bool sees_logits() const { return false; }
  virtual void See(std::span<const float> /*logits*/) {}
  // Null unless that alone chooses its next tokens, so that drafts can stand for them.
  virtual Generation* generation() { return nullptr; }
  // With the end token.
  [[nodiscard]] virtual int generated_tokens() const { return 0; }
};

inline Error NonFiniteLogitsError() {
  return ModelError("the model's logits are not finite; its weights are damaged or overflow their type");
}

inline Error OutgrewCacheError(int kv_tokens) {
  return OutOfMemoryError(fmt::format(
      "the answer outgrew the KV cache of {} tokens; raise --kv-tokens, free memory or lower --max-tokens", kv_tokens));
}

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_RESPONDER_H_
