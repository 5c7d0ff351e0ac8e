#include <cmath>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rms_norm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

float Mean(const float* input, int width) {
  Vector sums = hn::Zero(kFloats);
  for (int i = 0; i < width; i += kLanes) sums = hn::Add(sums, LoadUpTo(input + i, width - i));
  return hn::ReduceSum(kFloats, sums) / static_cast<float>(width);
}

void NormaliseRow(const float* input, int width, Joining joining, float* output) {
  const NormWeights& norm = joining.norm;
  const Vector mean = hn::Set(kFloats, norm.shift == nullptr ? 0 : Mean(input, width));
  Vector squares = hn::Zero(kFloats);
  for (int i = 0; i < width; i += kLanes) {
    const Vector x = hn::IfThenElseZero(hn::FirstN(kFloats, std::min(width - i, kLanes)),
                                        hn::Sub(LoadUpTo(input + i, width - i), mean));
    squares = hn::MulAdd(x, x, squares);
  }
  const float mean_square = hn::ReduceSum(kFloats, squares) / static_cast<float>(width);
  const Vector factor = hn::Set(kFloats, 1 / std::sqrt(mean_square + norm.epsilon));
  for (int i = 0; i < width; i += kLanes) {
    const int count = width - i;
    Vector result = LoadUpTo(input + i, count);
    if (norm.scale != nullptr) {
      result = hn::Mul(hn::Mul(hn::Sub(result, mean), factor), LoadUpTo(norm.scale + i, count));
    }
    if (norm.shift != nullptr) result = hn::Add(result, LoadUpTo(norm.shift + i, count));
    if (joining.kept != 0) result = hn::MulAdd(LoadUpTo(output + i, count), hn::Set(kFloats, joining.kept), result);
    StoreUpTo(result, output + i, count);
  }
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(NormaliseRow);

void NormaliseVector(const float* input, int width, NormWeights norm, float* output) {
  HWY_DYNAMIC_DISPATCH(NormaliseRow)(input, width, {norm, /*kept=*/0}, output);
}

void Normalise(Workers& workers, Matrix input, const int32_t* picked_rows, Joining joining, Matrix output) {
  workers.ForEachRow(output.rows, [&](int row) {
    const float* source = input.row<float>(picked_rows == nullptr ? row : picked_rows[row]);
    HWY_DYNAMIC_DISPATCH(NormaliseRow)(source, input.cols, joining, output.row<float>(row));
  });
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
