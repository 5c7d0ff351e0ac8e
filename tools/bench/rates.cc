#include "tools/bench/rates.h"

#include <fmt/core.h>

#include "tools/bench/timing.h"

namespace rote {
namespace {

constexpr int kStepsPerRound = 16;
constexpr int kDecodeSteps = (kTimedRounds + 1) * kStepsPerRound;

SequenceId Submit(Engine& engine, int vocab, int number, int prompt_tokens, int max_tokens) {
  Request request{.max_tokens = max_tokens, .ignore_eos = true};
  for (int i = 0; i < prompt_tokens; ++i) request.prompt.push_back(MixBits((uint64_t{1} << 32) * number + i) % vocab);
  return engine.Submit(request, {.on_done = [](const Result& result) {
                         if (result.error) throw Error(*result.error);
                       }});
}

// The first sequences of a batch generate tokens while the last ones' prompts are read.
int PrefillSteps(int batch, int depth, int prefill_chunk) {
  return batch == 1 ? 0 : static_cast<int>(CeilDiv<int64_t>(int64_t{batch} * depth, prefill_chunk));
}

int DecodePrompt(int batch, int depth, int prefill_chunk) {
  return std::max(1, depth - (PrefillSteps(batch, depth, prefill_chunk) + kStepsPerRound + kDecodeSteps) / 2);
}

}  // namespace

double PrefillRate(Engine& engine, int vocab, int prompt_tokens) {
  return prompt_tokens / MedianSeconds([&] {
           Submit(engine, vocab, 0, prompt_tokens, 1);
           while (!engine.idle()) engine.Step();
         });
}

int DecodeLength(int batch, int depth, int prefill_chunk, int drafts) {
  return DecodePrompt(batch, depth, prefill_chunk) +
         (1 + drafts) * (PrefillSteps(batch, depth, prefill_chunk) + kDecodeSteps + 4);
}

double DecodeRate(Engine& engine, int vocab, int batch, int depth, int prefill_chunk, int drafts) {
  const int prompt = DecodePrompt(batch, depth, prefill_chunk);
  const int length = DecodeLength(batch, depth, prefill_chunk, drafts);
  if (int64_t{batch} * RoundUp(length, kPageTokens) + (batch - 1) * kPageTokens > engine.cache().tokens) {
    throw OutOfMemoryError(
        fmt::format("{} sequences of {} tokens do not fit in a KV cache of {}; lower --batch or --depth", batch, length,
                    engine.cache().tokens));
  }
  if (const int states = engine.cache().states; states > 0 && states < StateGroup::SlotsFor(batch)) {
    throw OutOfMemoryError(fmt::format("the recurrent states of {} sequences do not fit; lower --batch", batch));
  }
  const int64_t all_read = engine.counters().prompt_tokens + int64_t{batch} * prompt;
  std::vector<SequenceId> sequences(batch);
  for (int i = 0; i < batch; ++i) sequences[i] = Submit(engine, vocab, i, prompt, length - prompt);
  while (engine.counters().prompt_tokens < all_read) engine.Step();
  const double seconds = MedianSeconds([&] {
    for (int step = 0; step < kStepsPerRound; ++step) engine.Step();
  });
  for (const SequenceId sequence : sequences) engine.Cancel(sequence);
  return batch * kStepsPerRound / seconds;
}

}  // namespace rote
