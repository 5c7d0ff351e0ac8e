#include <algorithm>
#include <bit>

#include "kernels/cuda/experts/expert_mixer.cuh"

namespace rote::cuda {
namespace {

constexpr int kShortestRun = 8;
constexpr int kLongestRun = 128;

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
  Grow(pool, branch_, sizeof(float) * rows * limits.hidden);
}

void ExpertMixer::Add(Residual& residual, NormWeights norm, const Experts& experts, Joining joining, Matrix sums) {
  const ExpertShape& shape = experts.shape;
  const int tokens = residual.stream.rows;
  const int hidden = residual.stream.cols;
  const int places = tokens * shape.chosen;
  const int generated = residual.generated_rows;
  const CudaWeight& router = Own(*experts.router.weight);
  const DType type = router.activations;
  const Matrix logits{logits_.data(), DType::kF32, tokens, router.outputs};
  const bool router_has_norm = experts.router_norm.scale != nullptr;
  if (router_has_norm) products_->Multiply({residual, experts.router_norm}, router, logits);
  const ProductInput normalised = products_->ForSeveralWeights(residual, norm, type);

  const CudaWeight& gate_up = Own(*experts.routed.gate_up.weight);
  const CudaWeight& down = Own(*experts.routed.down.weight);
  const int longest =
      products_->TakesLongRuns(gate_up) && products_->TakesLongRuns(down) ? kLongestRun : kMostPipelinedPlaces;
  const int run_places =
      std::clamp<int>(std::bit_ceil<unsigned>(3 * places / (2 * shape.count)), kShortestRun, longest);
  const Routing routing{.shape = shape,
                        .renormalises = experts.renormalises,
                        .bias = experts.router.bias,
                        .scales = experts.scales,
                        .logits = logits,
                        .choices = choices_.data<Choice>(),
                        .runs = runs_.data<ExpertRun>(),
                        .most_runs = MostRuns(shape, tokens, run_places),
                        .most_run_places = run_places};
  const Weight* shared_down = experts.shared.down.weight;
  const Matrix shared_gated{gated_.data(), type, tokens, shared_down != nullptr ? shared_down->inputs : 0};
  const Matrix branch{branch_.data(), DType::kF32, tokens, hidden};
  if (shared_down != nullptr) {
    products_->Gate(normalised.As(Company::kFirst), Own(*experts.shared.gate_up.weight),
                    {nullptr, {experts.activation}, shared_gated});
  }
  if (!router_has_norm) {
    products_->Multiply(normalised.As(shared_down != nullptr ? Company::kSecond : Company::kAlone), router, logits);
  }
  Route(*stream_, routing);
  // Meanwhile the chosen experts' weights arrive.
  if (shared_down != nullptr) products_->Multiply({shared_gated, generated}, Own(*shared_down), branch);

  ProductInput input = normalised;
  if (tokens > 1) {
    input = {{inputs_.data(), type, places, hidden}, /*generated=*/0};
    GatherTokens(*stream_, routing, normalised.matrix, input.matrix.data);
  }
  input.experts = {routing.runs, routing.most_runs, run_places};
  const Matrix gated{gated_.data(), type, places, shape.width};
  products_->Gate(input, gate_up, {experts.routed.gate_up.bias, {experts.activation}, gated});
  ProductInput activated(gated, /*generated=*/0);
  activated.experts = input.experts;
  products_->Multiply(activated, down, {outputs_.data(), DType::kF32, places, hidden});

  const ExpertOutputs outputs{outputs_.data<float>(), experts.routed.down.bias,
                              shared_down != nullptr ? branch.row<float>(0) : nullptr};
  CombineExperts(*stream_, routing, outputs, joining.only_adds(), joining.only_adds() ? sums : branch);
  if (!joining.only_adds()) Join(*stream_, branch, nullptr, joining, sums);
}

}  // namespace rote::cuda
