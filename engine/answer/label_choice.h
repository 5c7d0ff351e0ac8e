#ifndef ROTE_ENGINE_ANSWER_LABEL_CHOICE_H_
#define ROTE_ENGINE_ANSWER_LABEL_CHOICE_H_

#include <optional>
#include <span>
#include <vector>

#include "engine/constraint/labels.h"
#include "engine/request/request.h"
#include "kernels/sampling.h"

namespace rote {

// By label, the log-probability of its value. That stands with the value's likeliest label alone, and not at all if the
// value was shown to be too unlikely to matter.
using LabelScores = std::vector<std::optional<double>>;

// What the request's biases add to a label: the sum over its tokens.
double BiasOf(const Label& label, std::span<const TokenBias> biases);

// Takes a label as Backend::Sample takes a token, with scores and biases for logits. Penalties do not apply.
size_t ChooseLabel(const Labels& labels, const LabelScores& scores, std::span<const TokenBias> biases,
                   const SampleRow& row);

std::vector<ChoiceScore> ChoiceScoresOf(const Labels& labels, const LabelScores& scores);

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_LABEL_CHOICE_H_
