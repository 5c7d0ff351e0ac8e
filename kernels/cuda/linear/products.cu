#include <algorithm>
#include <cstdlib>

#include "kernels/cuda/linear/products.cuh"

namespace rote::cuda {
namespace {

// On Hopper, cuBLAS is faster with more rows than these.
int Tuned(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : fallback;
}
#define kMostDenseRows Tuned("TUNE_DENSE", 16)
#define kMostFp8Rows Tuned("TUNE_FP8", 128)

}  // namespace

void Products::Reserve(BufferPool& pool, const WorkLimits& limits) {
  const size_t rows = RoundUp(limits.rows, kRowTile);
  const size_t picked_rows = size_t{1} * RoundUp(limits.sampled_rows, kRowTile) * limits.joined_rows;
  const size_t element = SizeOf(limits.activations);
  Grow(pool, normalised_, element * std::max(rows, picked_rows) * limits.hidden);
  if (!limits.quantised) return;
  const size_t widest = std::max({limits.hidden, limits.ffn, limits.heads.query_width()});
  Grow(pool, reformed_, element * std::max(rows * widest, picked_rows * limits.hidden));
  Grow(pool, row_scales_, sizeof(float) * std::max(rows, picked_rows));
}

int Products::OwnRows(const ProductInput& input, const CudaWeight& weight) const {
  const int rows = input.matrix.rows;
  if (weight.storage == Storage::kFp8Rows && cublas_->SumsFp8InOrder(weight.outputs, weight.inputs))
    return rows <= kMostFp8Rows ? rows : 0;
  if (weight.storage != Storage::kDense) return rows;
  if (weight.activations == DType::kF32 || weight.inputs % 8 != 0) return 0;
  if (cublas_->SumsInOrder(weight.dense())) return rows <= kMostDenseRows ? rows : 0;
  // The two may round differently, so a token's role decides which it meets.
  return input.generated_rows;
}

bool Products::CanFuse(const ProductInput& input, const CudaWeight& weight) const {
  return OwnRows(input, weight) == input.matrix.rows;
}

bool Products::CanAccumulate(const CudaWeight& weight) const {
  return weight.storage == Storage::kDense && cublas_->SumsInOrder(weight.dense());
}

Matrix Products::Normalise(Residual& residual, const int32_t* picked_rows, int rows, NormWeights norm, DType dtype) {
  const Matrix output{normalised_.data(), dtype, rows, residual.stream.cols};
  AddRmsNorm(*stream_, residual, picked_rows, norm, output);
  residual.addend = residual.addend_bias = nullptr;
  return output;
}

FormedRows Products::Form(const ProductInput& input, const CudaWeight& weight) {
  const int rows = input.matrix.rows;
  Residual* residual = input.residual;
  if (weight.input_form.is_plain()) {
    if (residual == nullptr) return {.data = input.matrix.data, .rows = rows};
    return {.data = Normalise(*residual, nullptr, rows, input.norm, weight.activations).data, .rows = rows};
  }
  Reform(*stream_, input.matrix, residual != nullptr ? *residual : Residual{}, input.norm, weight.input_form,
         reformed_.data(), row_scales_.data<float>());
  if (residual != nullptr) residual->addend = residual->addend_bias = nullptr;
  return {reformed_.data(), row_scales_.data<float>(), rows};
}

void Products::Fuse(const ProductInput& input, const CudaWeight& weight, const Epilogue& epilogue) {
  // Every block repeats the work on a raw token, which pays only for one.
  if (input.matrix.rows == 1 && SuitsRawToken(weight)) {
    const Residual* residual = input.residual;
    if (residual == nullptr && !weight.input_form.is_plain())
      return MultiplyPipelined(*stream_, RawToken{input.matrix.data}, weight, epilogue);
    if (residual != nullptr && residual->addend == nullptr && input.norm.shift == nullptr) {
      return MultiplyPipelined(*stream_, RawToken{residual->stream.data, input.norm}, weight, epilogue);
    }
  }
  MultiplyPipelined(*stream_, Form(input, weight), weight, epilogue);
}

void Products::Multiply(const ProductInput& input, const CudaWeight& weight, Matrix output, bool accumulate) {
  if (CanFuse(input, weight)) return Fuse(input, weight, PlainTargets{.output = output, .add = accumulate});
  FormedRows formed = Form(input, weight);
  if (weight.storage == Storage::kDense) {
    cublas_->MultiplyRows({const_cast<void*>(formed.data), weight.activations, formed.rows, weight.inputs},
                          weight.dense(), output, accumulate);
  } else {
    const Product product{.rows = RoundUp(formed.rows, 16),
                          .outputs = weight.outputs,
                          .inputs = weight.inputs,
                          .operand_type = DType::kFp8,
                          .output_type = output.dtype};
    cublas_->Multiply(product, formed.data, weight.view.data, output.data, {formed.scales, weight.view.scales});
  }
  formed.rows = OwnRows(input, weight);
  if (formed.rows > 0) MultiplyPipelined(*stream_, formed, weight, PlainTargets{output});
}

}  // namespace rote::cuda
