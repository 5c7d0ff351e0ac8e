#ifndef ROTE_TOOLS_BENCH_RATES_H_
#define ROTE_TOOLS_BENCH_RATES_H_

#include "engine/engine.h"

// Tokens per second of an idle engine, on random prompts with greedy sampling. Each is a median after a warm-up.
namespace rote {

// From submitting a prompt to its first token.
double PrefillRate(Engine& engine, int vocab, int prompt_tokens);

// Of `batch` sequences together, whose contexts hold `depth` tokens on average.
double DecodeRate(Engine& engine, int vocab, int batch, int depth, int prefill_chunk, int drafts);

// The longest request that DecodeRate submits.
int DecodeLength(int batch, int depth, int prefill_chunk, int drafts);

}  // namespace rote

#endif  // ROTE_TOOLS_BENCH_RATES_H_
