#include <algorithm>
#include <bit>

#include "kernels/cuda/experts/expert_mixer.cuh"

namespace rote::cuda {
namespace {

constexpr int kShortestRun = 8;
constexpr int kLongestRun = 32;

// Each expert may have one run that is not full.
int MostRuns(const ExpertShape& shape, int tokens, int run_places) {
  const int places = tokens * shape.chosen;
  const int experts = std::min(shape.count, places);
  return experts + (tokens > run_places ? (places - experts) / run_places : 0);
}

}  // namespace

void ExpertMixer::Reserve(BufferPool& pool, const WorkLimits& limits) {
  const ExpertShape& shape = limits.experts;
  if (shape.count == 0) return;
  const size_t rows = RoundUp(limits.rows, kRowTile);
  const size_t places = rows * shape.chosen;
  const size_t element = SizeOf(limits.activations);
  Grow(pool, logits_, sizeof(float) * rows * (shape.count + 1));
  Grow(pool, choices_, sizeof(Choice) * places);
  Grow(pool, runs_, sizeof(ExpertRun) * MostRuns(shape, limits.rows, kShortestRun));
  Grow(pool, inputs_, element * places * limits.hidden);
  Grow(pool, gated_, element * std::max(places * shape.width, rows * limits.ffn));
  Grow(pool, outputs_, sizeof(float) * places * limits.hidden);
  if (limits.ffn > 0) Grow(pool, shared_output_, sizeof(float) * rows * limits.hidden);
}

void ExpertMixer::Add(Residual& residual, NormWeights norm, const Experts& experts) {
  const ExpertShape& shape = experts.shape;
  const int tokens = residual.stream.rows;
  const int hidden = residual.stream.cols;
  const int places = tokens * shape.chosen;
  const int generated = residual.generated_rows;
  const CudaWeight& router = Own(*experts.router);
  const DType type = router.activations;
  const ProductInput normalised = products_->ForSeveralWeights(residual, norm, type);

  const int run_places = std::clamp<int>(std::bit_ceil<unsigned>(2 * places / shape.count), kShortestRun, kLongestRun);
  const Routing routing{.shape = shape,
                        .renormalises = experts.renormalises,
                        .logits = {logits_.data(), DType::kF32, tokens, router.outputs},
                        .choices = choices_.data<Choice>(),
                        .runs = runs_.data<ExpertRun>(),
                        .most_runs = MostRuns(shape, tokens, run_places),
                        .most_run_places = run_places};
  products_->Multiply(normalised, router, routing.logits);
  Route(*stream_, routing);

  if (const Weight* down = experts.shared.down.weight; down != nullptr) {
    const Matrix gated{gated_.data(), type, tokens, down->inputs};
    products_->Gate(normalised, Own(*experts.shared.gate_up.weight), {nullptr, experts.activation, gated});
    products_->Multiply({gated, generated}, Own(*down), {shared_output_.data(), DType::kF32, tokens, hidden});
  }

  ProductInput input = normalised;
  if (tokens > 1) {
    input = {{inputs_.data(), type, places, hidden}, /*generated=*/0};
    GatherTokens(*stream_, routing, normalised.matrix, input.matrix.data);
  }
  input.experts = {routing.runs, routing.most_runs, run_places};
  const Matrix gated{gated_.data(), type, places, shape.width};
  products_->Gate(input, Own(*experts.routed.gate_up.weight), {nullptr, experts.activation, gated});
  ProductInput activated(gated, /*generated=*/0);
  activated.experts = input.experts;
  products_->Multiply(activated, Own(*experts.routed.down.weight), {outputs_.data(), DType::kF32, places, hidden});

  const float* shared = experts.shared.down.weight != nullptr ? shared_output_.data<float>() : nullptr;
  CombineExperts(*stream_, routing, outputs_.data<float>(), shared, residual.stream);
}

}  // namespace rote::cuda
