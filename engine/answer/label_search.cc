#include "engine/answer/label_search.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "model/support/json.h"

namespace rote {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();
constexpr double kNegligibleNats = 11.5;  // One in 100,000.

}  // namespace

LabelSearch::LabelSearch(std::shared_ptr<const Labels> labels, Settings settings)
    : labels_(std::move(labels)), settings_(std::move(settings)), found_(labels_->nodes.size()) {
  found_[0].is_known = true;
}

// Mostly every label starts with that token, which is just the opening. Else the row before it is computed again.
void LabelSearch::StartAfter(const Sampled& sampled) {
  fed_ = {sampled.token};
  branch_ = labels_->nodes[0].children;
  if (branch_.size() != 1 || labels_->nodes[branch_[0]].token != sampled.token) return branch_.clear();
  const TokenLogprob known{.logprob = settings_.top_logprobs >= 0 ? sampled.logprobs->chosen : 0};
  Expand(0, {.logprobs = sampled.logprobs, .probes = {&known, 1}});
}

void LabelSearch::Probe(SampleBatch& batch) {
  if (branch_.empty()) return;
  batch.rows.back().top_logprobs = std::max(settings_.top_logprobs, 0);
  for (const int child : labels_->nodes[branch_[asked_]].children) batch.Probe(labels_->nodes[child].token);
  ++asked_;
}

void LabelSearch::Expand(int node, const Sampled& sampled) {
  found_[node].is_expanded = true;
  if (settings_.top_logprobs > 0) {
    found_[node].top.assign(sampled.logprobs->top, sampled.logprobs->top + settings_.top_logprobs);
  }
  auto probe = sampled.probes.begin();
  for (const int child : labels_->nodes[node].children) {
    const float logprob = (probe++)->logprob;
    found_[child] = {.is_known = true, .token_logprob = logprob, .logprob = found_[node].logprob + logprob};
  }
}

std::optional<Turn> LabelSearch::Take(const Sampled& sampled) {
  if (sampled.token == kNonFiniteLogits) error_ = NonFiniteLogitsError();
  if (const std::optional<std::string>& text = labels_->unspellable) {
    error_ = ModelError(fmt::format("the model's vocabulary has no tokens for {}", AbridgeJson(*text)));
  }
  if (error_) return std::nullopt;

  if (branch_.empty()) return FeedBranchThrough(0);
  Expand(branch_[taken_++], sampled);
  if (taken_ < branch_.size()) return Turn();
  SettleScores();
  SumByValue();
  const std::optional<int> next = NextNode();
  return next ? FeedBranchThrough(*next) : std::nullopt;
}

// A label's score is settled once the nearest labels that go on from it are known.
void LabelSearch::SettleScores() {
  constexpr double kLeastShare = 1e-9;  // Float log-probabilities cannot tell a smaller one from nothing.
  const std::vector<Labels::Node>& nodes = labels_->nodes;
  std::vector<double> lost(nodes.size());  // The share of what follows a node that those labels have.
  std::vector<bool> is_settled(nodes.size(), true);
  for (size_t node = nodes.size() - 1; node > 0; --node) {
    const bool is_label = nodes[node].labels > 0;
    const int parent = nodes[node].parent;
    if (!found_[node].is_known || (!is_label && !is_settled[node])) is_settled[parent] = false;
    lost[parent] += std::exp(double{found_[node].token_logprob}) * (is_label ? 1 : lost[node]);
  }
  scores_.clear();
  for (const Label& label : labels_->labels) {
    const int node = label.node;
    scores_.emplace_back();
    if (!found_[node].is_known || !is_settled[node]) continue;
    scores_.back() = found_[node].logprob + std::log(std::max(1 - lost[node], kLeastShare) / nodes[node].labels);
  }
}

void LabelSearch::SumByValue() {
  if (std::ssize(scores_) == labels_->values) return;
  const LabelScores own = std::exchange(scores_, LabelScores(scores_.size()));
  std::vector<double> sums(labels_->values, kImpossible);
  std::vector<std::optional<size_t>> likeliest(labels_->values);
  for (size_t label = 0; label < own.size(); ++label) {
    const std::optional<double>& score = own[label];
    if (!score) continue;
    const int value = labels_->labels[label].value;
    sums[value] = std::max(sums[value], *score) + std::log1p(std::exp(-std::abs(sums[value] - *score)));
    const bool fits = settings_.fitting.empty() || settings_.fitting[label];
    if (std::optional<size_t>& best = likeliest[value]; fits && (!best || score > own[*best])) best = label;
  }
  for (int value = 0; value < labels_->values; ++value) {
    if (const std::optional<size_t>& label = likeliest[value]) scores_[*label] = sums[value];
  }
}

// The node that the likeliest unsettled label may hang on, if that label can matter.
std::optional<int> LabelSearch::NextNode() const {
  const std::vector<Labels::Node>& nodes = labels_->nodes;
  std::vector<double> label_above(nodes.size(), kImpossible);  // The nearest one's bound, the node's own included.
  std::optional<int> next;
  double bound = kImpossible;
  for (int node = 1; node < std::ssize(nodes); ++node) {
    const Found& found = found_[node];
    label_above[node] = nodes[node].labels > 0 ? found.logprob : label_above[nodes[node].parent];
    if (!found.is_known || found.is_expanded || nodes[node].children.empty()) continue;
    if (const double own = std::max(found.logprob, label_above[node]); own > bound) {
      bound = own;
      next = node;
    }
  }

  const bool weighs_all = settings_.lists_scores || settings_.temperature > 0;
  const bool has_bonus = std::ranges::any_of(settings_.biases, [](const TokenBias& entry) { return entry.bias > 0; });
  if (has_bonus || (weighs_all && labels_->values <= kMostListed)) return next;
  double best = kImpossible;
  for (size_t label = 0; label < scores_.size(); ++label) {
    best = std::max(best, scores_[label].value_or(kImpossible) + BiasOf(labels_->labels[label], settings_.biases));
  }
  // A label below the best may still be listed, or add to its value's others.
  const bool looks_lower =
      (settings_.lists_scores && branches_fed_ < kMostListed) || std::ssize(scores_) > labels_->values;
  return bound >= best - kNegligibleNats * std::max(looks_lower ? 1.0F : 0.0F, settings_.temperature) ? next
                                                                                                      : std::nullopt;
}

// The branch goes on below the node as far as it can, so that one step scores a whole label.
std::optional<Turn> LabelSearch::FeedBranchThrough(int node) {
  const std::vector<Labels::Node>& nodes = labels_->nodes;
  branch_ = {node};
  for (;;) {
    const std::vector<int>& children = nodes[branch_.back()].children;
    const auto inner = std::ranges::find_if(children, [&](int child) { return !nodes[child].children.empty(); });
    if (inner == children.end()) break;
    branch_.push_back(*inner);
  }
  asked_ = taken_ = 0;
  ++branches_fed_;
  std::vector<int32_t> tokens;
  for (int step = branch_.back(); step != 0; step = nodes[step].parent) tokens.push_back(nodes[step].token);
  std::ranges::reverse(tokens);

  const int length = settings_.length + static_cast<int>(tokens.size());
  if (length >= settings_.context) {
    error_ = Error("truncated", fmt::format("a choice or enum value does not fit after {} tokens in the context of {}",
                                            settings_.length, settings_.context));
  } else if (length > settings_.kv_tokens) {
    error_ = OutgrewCacheError(settings_.kv_tokens);
  }
  if (error_) return std::nullopt;
  return Feed(tokens, static_cast<int>(std::ssize(tokens) - std::ssize(branch_)));
}

Turn LabelSearch::Feed(std::span<const int32_t> tokens, int first_scored) {
  const auto common =
      static_cast<int>(std::ranges::mismatch(tokens.first(std::max(first_scored, 0)), fed_).in1 - tokens.begin());
  fed_.assign(tokens.begin(), tokens.end());
  return {.kind = Turn::Kind::kFeed,
          .kept = settings_.length + common,
          .tokens = {tokens.begin() + common, tokens.end()},
          .first_scored = settings_.length + first_scored};
}

std::vector<TokenLogprobs> LabelSearch::TokenLogprobsOf(const Label& label) const {
  std::vector<TokenLogprobs> logprobs;
  for (int node = label.node; node != 0; node = labels_->nodes[node].parent) {
    logprobs.push_back({.chosen = {.token = labels_->nodes[node].token, .logprob = found_[node].token_logprob},
                        .top = found_[labels_->nodes[node].parent].top});
  }
  std::ranges::reverse(logprobs);
  return logprobs;
}

}  // namespace rote
