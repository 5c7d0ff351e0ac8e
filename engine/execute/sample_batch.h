#ifndef ROTE_ENGINE_EXECUTE_SAMPLE_BATCH_H_
#define ROTE_ENGINE_EXECUTE_SAMPLE_BATCH_H_

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "engine/constraint/token_index.h"
#include "kernels/sampling.h"

namespace rote {

// What a step's requests ask of its rows of logits.
struct SampleBatch {
  std::vector<SampleRow> rows;
  std::vector<Allowed> allowed;  // One for each row.
  std::vector<SeenToken> seen;
  std::vector<TokenLogprob> probes;

  void Add(const SampleRow& row, Allowed mask = {}) {
    rows.push_back(row);
    allowed.push_back(std::move(mask));
  }

  // Asks the last row for this token's log-probability.
  void Probe(int32_t token) {
    SampleRow& row = rows.back();
    if (row.probe_count++ == 0) row.first_probe = static_cast<int32_t>(probes.size());
    row.top_logprobs = std::max(row.top_logprobs, 0);
    probes.push_back({.token = token});
  }
};

// What one row gave.
struct Sampled {
  int32_t token = 0;
  const SampleLogprobs* logprobs = nullptr;  // May be null unless it asked for them.
  std::span<const TokenLogprob> probes;
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_SAMPLE_BATCH_H_
