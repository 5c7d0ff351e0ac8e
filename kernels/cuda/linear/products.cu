#include <algorithm>

#include "kernels/cuda/linear/products.cuh"
#include "kernels/cuda/linear/token_forms.cuh"
#include "kernels/cuda/ops/rms_norm.cuh"

namespace rote::cuda {
namespace {

// On Hopper, cuBLAS is faster with more tokens than these.
constexpr int kMostFp8Tokens = 32;

// Such a model is loaded 0.1 s before cuBLAS is, and its products take no longer than their launches. So one sequence,
// with a short prompt and its drafts, does without the library.
constexpr int kWidestNarrowModel = 768;
constexpr int kMostNarrowPromptRows = 256;

// Whether wgmma, which has no split-K within a block, finds enough tasks.
bool SuitsWarpgroups(const Card& card, int tokens, const WeightView& weight) {
  const bool is_wide = weight.tiles() >= 8 * card.multiprocessors;
  return card.is_hopper && tokens > (is_wide ? 16 : 32);
}

}  // namespace

void Products::Reserve(BufferPool& pool, const WorkLimits& limits) {
  const size_t rows = RoundUp(limits.rows, kRowTile);
  const size_t picked_rows = RoundUp(limits.sampled_rows, kRowTile);
  const size_t element = SizeOf(limits.activations);
  Grow(pool, normalised_, element * std::max(rows, picked_rows) * limits.hidden);
  const ExpertShape& experts = limits.experts;
  Grow(pool, product_, element * rows * std::max(limits.widest_projection(), 2 * experts.chosen * experts.width));
  if (!limits.quantised) return;
  Grow(pool, reformed_, element * std::max(rows * limits.widest_input(), picked_rows * limits.hidden));
  Grow(pool, token_scales_, sizeof(float) * std::max(rows * std::max(experts.chosen, 1), picked_rows));
}

void Products::ExpectWidth(int hidden) { is_narrow_ = hidden <= kWidestNarrowModel; }

bool Products::SuitsInOrder(int tokens, const CudaWeight& weight) const {
  return weight.storage == Storage::kDense && weight.cublas_share == CublasShare::kLargeSteps &&
         SuitsInOrderMatmul(stream_->card(), tokens, weight.view, is_narrow_);
}

int Products::OwnRows(const ProductInput& input, const CudaWeight& weight) const {
  const int rows = input.matrix.rows;
  if (weight.cublas_share == CublasShare::kNone) return rows;
  if (weight.cublas_share == CublasShare::kPrompts) return input.generated_rows;
  if (weight.cublas_share == CublasShare::kAll) return 0;
  if (weight.storage == Storage::kFp8) return rows <= kMostFp8Tokens ? rows : 0;
  if (is_narrow_ && rows <= (input.generated_rows < rows ? kMostNarrowPromptRows : kMostInOrderTokens)) return rows;
  return SuitsInOrder(rows, weight) ? rows : 0;
}

bool Products::CanFuse(const ProductInput& input, const CudaWeight& weight) const {
  return OwnRows(input, weight) == input.matrix.rows;
}

bool Products::TakesLongRuns(const CudaWeight& experts) const {
  return stream_->card().is_hopper && experts.storage == Storage::kPacked &&
         experts.view.segments[0].tiles % kSlabTiles == 0;
}

bool Products::CanAccumulate(const CudaWeight& weight) const {
  return weight.storage == Storage::kDense && weight.cublas_share != CublasShare::kPrompts;
}

Matrix Products::Normalise(Residual& residual, const int32_t* picked_rows, int rows, NormWeights norm, DType dtype) {
  const Matrix output{normalised_.data(), dtype, rows, residual.stream.cols};
  AddRmsNorm(*stream_, residual, picked_rows, norm, output);
  residual.addend = residual.addend_bias = nullptr;
  return output;
}

ProductInput Products::ForSeveralWeights(Residual& residual, NormWeights norm, DType dtype) {
  const int rows = residual.stream.rows;
  if (rows == 1) return {residual, norm};  // Most weights take it raw.
  return {Normalise(residual, nullptr, rows, norm, dtype), residual.generated_rows};
}

// Every block repeats the work on a raw token, which pays only for one, or for a few short ones.
bool Products::SuitsRawToken(const ProductInput& input, const CudaWeight& weight) const {
  constexpr int kMostInputs = 20 * 1024;  // Which leaves room for a ring.
  const bool takes_several = SuitsInOrder(input.matrix.rows, weight) && weight.inputs <= kWidestWarpRow;
  if (input.matrix.rows > 1 && !takes_several) return false;
  if (weight.inputs > kMostInputs || weight.column_order != nullptr) return false;
  const bool is_fp8 = weight.storage == Storage::kFp8;
  if (is_fp8 && (!stream_->card().is_hopper || input.experts.count > 0)) return false;
  if (input.residual == nullptr) return is_fp8;
  return input.residual->addend == nullptr && input.norm.scale != nullptr && input.norm.shift == nullptr;
}

Tokens Products::Form(const ProductInput& input, const CudaWeight& weight) {
  const int rows = input.matrix.rows;
  Residual* residual = input.residual;
  if (weight.storage == Storage::kFp8) {
    const Fp8Tokens rounded{reformed_.data<std::byte>(), token_scales_.data<float>()};
    if (residual == nullptr) {
      RoundToFp8(*stream_, input.matrix, rounded);
    } else {
      NormAndRoundToFp8(*stream_, *residual, input.norm, rounded);
      residual->addend = residual->addend_bias = nullptr;
    }
    return {rounded.codes, rows, rounded.scales};
  }
  const Matrix plain =
      residual != nullptr ? Normalise(*residual, nullptr, rows, input.norm, weight.activations) : input.matrix;
  if (weight.column_order == nullptr) return {plain.data, rows};
  GatherColumns(*stream_, plain, weight.column_order, reformed_.data());
  return {reformed_.data(), rows};
}

void Products::Launch(const Tokens& tokens, const CudaWeight& weight, const LinearTargets& targets) {
  const Card& card = stream_->card();
  if (tokens.experts.count > 0) {
    const bool is_large = tokens.experts.most_places > kMostPipelinedPlaces ||
                          tokens.experts.count * weight.view.CountGroups(2 * kSlabTiles) >= 4 * card.multiprocessors;
    if (is_large && tokens.count > 1 && TakesLongRuns(weight))
      return WarpgroupMatmul(*stream_, tokens, weight.view, targets);
    return PipelinedMatmul(*stream_, tokens, weight, targets);
  }
  if (weight.storage == Storage::kFp8 && card.is_hopper) return Fp8Matmul(*stream_, tokens, weight, targets);
  if (weight.storage == Storage::kPacked && !tokens.is_raw && !std::holds_alternative<QkvTargets>(targets) &&
      SuitsWarpgroups(card, tokens.count, weight.view)) {
    return WarpgroupMatmul(*stream_, tokens, weight.view, targets);
  }
  if (SuitsInOrder(tokens.count, weight)) return InOrderMatmul(*stream_, tokens, weight, targets);
  PipelinedMatmul(*stream_, tokens, weight, targets);
}

void Products::Fuse(const ProductInput& input, const CudaWeight& weight, const LinearTargets& targets) {
  const Tokens raw{.data = input.matrix.data, .count = input.matrix.rows, .is_raw = true, .norm = input.norm};
  Tokens tokens = SuitsRawToken(input, weight) ? raw : Form(input, weight);
  tokens.experts = input.experts;
  tokens.company = input.company;
  Launch(tokens, weight, targets);
}

void Products::Multiply(const ProductInput& input, const CudaWeight& weight, Matrix output, bool accumulate) {
  if (CanFuse(input, weight)) return Fuse(input, weight, PlainTargets{.output = output, .add = accumulate});
  Tokens tokens = Form(input, weight);
  tokens.experts = input.experts;
  if (input.experts.count > 0) return PlainExpertMatmul(*stream_, tokens, weight.row_major(), nullptr, output);
  const int own_rows = OwnRows(input, weight);
  // cuBLAS starts at a whole tile of rows, and ours overwrites those that it should have left.
  const Matrix matrix = weight.row_major();
  const size_t skipped = own_rows / kRowTile * kRowTile;
  const Matrix rest{static_cast<std::byte*>(output.data) + skipped * BytesOf(output.dtype, output.cols), output.dtype,
                    output.rows - static_cast<int>(skipped), output.cols};
  cublas_->MultiplyRows(static_cast<const std::byte*>(tokens.data) + skipped * BytesOf(matrix.dtype, matrix.cols),
                        matrix, rest, accumulate, {tokens.scales, weight.view.scales});
  tokens.count = own_rows;
  if (own_rows > 0) Launch(tokens, weight, PlainTargets{output});
}

Matrix Products::Multiply(const ProductInput& input, const CudaWeight& weight, int outputs) {
  const Matrix product{product_.data(), weight.activations, input.matrix.rows, outputs};
  Multiply(input, weight, product);
  return product;
}

void Products::Gate(const ProductInput& input, const CudaWeight& weight, const GatedTargets& targets) {
  const int width = targets.output.cols;
  const int outputs = input.experts.count > 0 ? 2 * width : weight.outputs;
  if (outputs == 2 * width && weight.view.pairs.distance == width && CanFuse(input, weight)) {
    return Fuse(input, weight, targets);
  }
  if (input.experts.count == 0 && SuitsGatedMatmul(stream_->card(), weight, targets)) {
    return GatedMatmul(*stream_, Form(input, weight), weight, targets);
  }
  if (input.experts.count == 0) return GatedActivation(*stream_, Multiply(input, weight, outputs), targets);
  // Only the matmul knows a place's expert, and so its bias.
  Tokens tokens = Form(input, weight);
  tokens.experts = input.experts;
  const Matrix product{product_.data(), weight.activations, targets.output.rows, outputs};
  PlainExpertMatmul(*stream_, tokens, weight.row_major(), targets.bias, product);
  GatedActivation(*stream_, product, {nullptr, targets.gating, targets.output});
}

}  // namespace rote::cuda
