#include "engine/answer/label_choice.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rote {
namespace {

struct Candidate {
  size_t label = 0;
  double logit = 0;
};

// Top-k, top-p and min-p, on candidates that are in falling order from a logit of 0.
void Filter(const SamplingSettings& settings, std::vector<Candidate>& candidates) {
  const auto keep_down_to = [&](double least) {
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.logit < least; });
  };
  if (settings.top_k > 0 && settings.top_k < std::ssize(candidates)) keep_down_to(candidates[settings.top_k - 1].logit);
  double total = 0;
  for (const Candidate& candidate : candidates) total += std::exp(candidate.logit);
  size_t last = 0;
  for (double share = 1 / total; share < settings.top_p && last + 1 < candidates.size();) {
    share += std::exp(candidates[++last].logit) / total;
  }
  keep_down_to(candidates[last].logit);
  if (settings.min_p > 0) keep_down_to(std::log(settings.min_p));
}

}  // namespace

double BiasOf(const Label& label, std::span<const TokenBias> biases) {
  double sum = 0;
  for (const int32_t token : label.tokens) {
    const auto entry = std::ranges::lower_bound(biases, token, {}, &TokenBias::token);
    if (entry != biases.end() && entry->token == token) sum += std::max(entry->bias, -1e30F);  // A ban stays finite.
  }
  return sum;
}

size_t ChooseLabel(const Labels& labels, const LabelScores& scores, std::span<const TokenBias> biases,
                   const SampleRow& row) {
  std::vector<Candidate> candidates;
  for (size_t label = 0; label < scores.size(); ++label) {
    if (const std::optional<double>& score = scores[label]) {
      candidates.push_back({label, *score + BiasOf(labels.labels[label], biases)});
    }
  }
  std::ranges::sort(candidates, {}, [](const Candidate& any) { return std::pair(-any.logit, any.label); });
  if (row.settings.temperature == 0) return candidates.front().label;

  const double highest = candidates.front().logit;
  for (Candidate& candidate : candidates) candidate.logit = (candidate.logit - highest) / row.settings.temperature;
  Filter(row.settings, candidates);
  // Negative ids keep a label's noise apart from that of the tokens at this position.
  const GumbelNoise noise(row);
  const auto noisy = [&](const Candidate& any) { return any.logit + noise(~static_cast<int32_t>(any.label)); };
  return std::ranges::max(candidates, {}, noisy).label;
}

std::vector<ChoiceScore> ChoiceScoresOf(const Labels& labels, const LabelScores& scores) {
  const double highest = std::ranges::max(scores).value_or(0);
  double total = 0;
  for (const std::optional<double>& score : scores) total += score ? std::exp(*score - highest) : 0;
  std::vector<ChoiceScore> listed;
  for (size_t label = 0; label < scores.size(); ++label) {
    const std::optional<double>& score = scores[label];
    if (!score) continue;
    listed.push_back({.text = labels.labels[label].text,
                      .logprob = static_cast<float>(*score),
                      .probability = static_cast<float>(std::exp(*score - highest) / total)});
  }
  return listed;
}

}  // namespace rote
