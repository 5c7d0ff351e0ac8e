#ifndef ROTE_ENGINE_ANSWER_LABEL_SEARCH_H_
#define ROTE_ENGINE_ANSWER_LABEL_SEARCH_H_

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/answer/label_choice.h"
#include "engine/answer/responder.h"
#include "engine/constraint/labels.h"

namespace rote {

// Finds how likely each label is to come next in a running sequence. The sequence's own last row scores every first
// token. Then the sequence is fed one branch of the labels' tree at a time, likeliest first, and rewound in between.
class LabelSearch {
 public:
  // So many choices are all scored. Of more, and of an enum's values, those that cannot matter are left out.
  static constexpr int kMostListed = 256;

  struct Settings {
    int length = 0;   // Of the sequence, where the labels start.
    int context = 0;  // The length that it may reach.
    int kv_tokens = 0;
    int top_logprobs = -1;  // As in SampleRow.
    float temperature = 0;
    bool lists_scores = false;  // Whether more than the winner will be shown.
    std::vector<TokenBias> biases;
    std::vector<bool> fitting;  // By label, whether it may be chosen. Empty if all may.
  };

  LabelSearch(std::shared_ptr<const Labels> labels, Settings settings);

  // For labels that come in place of a token that was sampled and is fed already. The row after that token is next.
  void StartAfter(const Sampled& sampled);

  // Adds the probes of its next row to the last row of the batch.
  void Probe(SampleBatch& batch);
  [[nodiscard]] bool is_at_first_row() const { return branches_fed_ == 0 && branch_ == std::vector{0}; }
  // Nothing once the search is over, and then there is an error or there are scores.
  std::optional<Turn> Take(const Sampled& sampled);

  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  [[nodiscard]] const Labels& labels() const { return *labels_; }
  // Where one label's tokens start another's, the shorter one has lost the longer one's share.
  [[nodiscard]] const LabelScores& scores() const { return scores_; }
  [[nodiscard]] std::vector<TokenLogprobs> TokenLogprobsOf(const Label& label) const;

  // The turn that puts these tokens where the labels start, and scores from the one at `first_scored` on. -1 is
  // the token before them.
  Turn Feed(std::span<const int32_t> tokens, int first_scored);

 private:
  struct Found {
    bool is_known = false;
    float token_logprob = 0;
    double logprob = 0;             // Of all tokens from the root.
    bool is_expanded = false;       // Its children are known.
    std::vector<TokenLogprob> top;  // After it.
  };

  void Expand(int node, const Sampled& sampled);
  void SettleScores();
  void SumByValue();
  [[nodiscard]] std::optional<int> NextNode() const;
  std::optional<Turn> FeedBranchThrough(int node);

  std::shared_ptr<const Labels> labels_;
  Settings settings_;
  std::vector<Found> found_;       // By node.
  std::vector<int> branch_ = {0};  // The nodes whose rows are under way. None for a row that is of no use.
  size_t asked_ = 0;
  size_t taken_ = 0;
  int branches_fed_ = 0;
  std::vector<int32_t> fed_;  // What the sequence has after its own tokens.
  LabelScores scores_;
  std::optional<Error> error_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_LABEL_SEARCH_H_
