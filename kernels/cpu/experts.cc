#include "kernels/cpu/experts.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rote::cpu {

void ExpertMixer::Reserve(BufferPool& pool, std::span<const WorkLimits> stacks) {
  for (const WorkLimits& limits : stacks) {
    const ExpertShape& shape = limits.experts;
    if (shape.count == 0) continue;
    const size_t column_bytes = sizeof(float) * limits.rows;
    const size_t widths = std::max(shape.chosen * shape.width, limits.ffn);
    Grow(pool, logits_, column_bytes * (shape.count + 1));
    Grow(pool, sorted_, column_bytes * shape.chosen * limits.hidden);
    Grow(pool, gate_up_, column_bytes * 2 * widths);
    Grow(pool, gated_, column_bytes * widths);
    choices_.reserve(static_cast<size_t>(limits.rows) * shape.chosen);
    places_.reserve(shape.count);
    groups_.reserve(shape.count);
  }
}

// Ties go to the lowest expert. With a NaN among the logits the choices are still experts, and their weights are NaN.
void ExpertMixer::Choose(std::span<const float> logits, bool renormalises, std::span<Choice> choices) {
  for (size_t expert = 0; expert < logits.size(); ++expert) {
    size_t rank = std::min(expert, choices.size());
    for (; rank > 0 && logits[expert] > logits[choices[rank - 1].expert]; --rank) {
      if (rank < choices.size()) choices[rank] = choices[rank - 1];
    }
    if (rank < choices.size()) choices[rank].expert = static_cast<int>(expert);
  }
  const float largest = logits[choices.front().expert];
  float of_all = 0;
  float of_chosen = 0;
  for (const float logit : logits) of_all += std::exp(logit - largest);
  for (Choice& choice : choices) {
    choice.weight = std::exp(logits[choice.expert] - largest) / of_all;
    of_chosen += choice.weight;
  }
  if (!renormalises) return;
  for (Choice& choice : choices) choice.weight /= of_chosen;
}

void ExpertMixer::SortChoices(ExpertShape shape) {
  places_.assign(shape.count, 0);
  for (const Choice& choice : choices_) ++places_[choice.expert];
  groups_.clear();
  for (int expert = 0, first = 0; expert < shape.count; ++expert) {
    const int count = std::exchange(places_[expert], first);
    if (count > 0) groups_.push_back({.rows = {first, count}, .matrix = expert});
    first += count;
  }
  for (Choice& choice : choices_) choice.place = places_[choice.expert]++;
}

void ExpertMixer::Route(Workers& workers, Matrix normalised, const Experts& experts) {
  const ExpertShape& shape = experts.shape;
  const Matrix logits = MatrixIn(logits_, normalised.rows, experts.router.weight->outputs);
  MatMul(workers, normalised, experts.router, Product::kStore, logits);
  choices_.resize(static_cast<size_t>(logits.rows) * shape.chosen);
  workers.ForEachRow(logits.rows, [&](size_t row) {
    const std::span choices = std::span(choices_).subspan(row * shape.chosen, shape.chosen);
    Choose(std::span(logits.row<float>(static_cast<int>(row)), shape.count), experts.renormalises, choices);
    for (Choice& choice : choices) choice.weight *= experts.scales != nullptr ? experts.scales[choice.expert] : 1;
  });
  SortChoices(shape);
}

void ExpertMixer::Add(Workers& workers, Matrix normalised, const Experts& experts, Matrix stream) {
  const ExpertShape& shape = experts.shape;
  const int rows = normalised.rows;
  const int hidden = normalised.cols;
  const auto choices_of = [&](size_t row) { return std::span(choices_).subspan(row * shape.chosen, shape.chosen); };
  const auto run_mlp = [&](Matrix input, std::span<const RowGroup> groups, const Mlp& mlp, Matrix output) {
    const int width = mlp.down.weight->inputs;
    const Matrix gate_up = MatrixIn(gate_up_, input.rows, 2 * width);
    const Matrix gated = MatrixIn(gated_, input.rows, width);
    GroupedMatMul(workers, input, groups, mlp.gate_up, Product::kStore, gate_up);
    GatedActivation(workers, gate_up, {experts.activation}, gated);
    GroupedMatMul(workers, gated, groups, mlp.down, Product::kStore, output);
  };

  const Matrix sorted = MatrixIn(sorted_, rows * shape.chosen, hidden);
  workers.ForEachRow(rows, [&](int row) {
    for (const Choice& choice : choices_of(row)) {
      std::copy_n(normalised.row<float>(row), hidden, sorted.row<float>(choice.place));
    }
  });
  run_mlp(sorted, groups_, experts.routed, sorted);
  workers.ForEachRow(rows, [&](int row) {
    for (const Choice& choice : choices_of(row)) {
      AddScaled(sorted.row<float>(choice.place), choice.weight, hidden, stream.row<float>(row));
    }
  });

  if (experts.shared.down.weight == nullptr) return;
  const Matrix logits = MatrixIn(logits_, rows, shape.count + 1);
  const RowGroup all = {.rows = {0, rows}};
  const Matrix shared = MatrixIn(sorted_, rows, hidden);
  run_mlp(normalised, {&all, 1}, experts.shared, shared);
  workers.ForEachRow(rows, [&](int row) {
    const float weight = 1 / (1 + std::exp(-logits.row<float>(row)[shape.count]));
    AddScaled(shared.row<float>(row), weight, hidden, stream.row<float>(row));
  });
}

}  // namespace rote::cpu
