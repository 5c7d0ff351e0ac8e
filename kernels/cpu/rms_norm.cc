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

void NormaliseRow(const float* input, int width, NormWeights norm, float* output) {
  Vector squares = hn::Zero(kFloats);
  for (int i = 0; i < width; i += kLanes) {
    const Vector x = LoadUpTo(input + i, width - i);
    squares = hn::MulAdd(x, x, squares);
  }
  const float mean_square = hn::ReduceSum(kFloats, squares) / static_cast<float>(width);
  const Vector factor = hn::Set(kFloats, 1 / std::sqrt(mean_square + norm.epsilon));
  for (int i = 0; i < width; i += kLanes) {
    const Vector unit = hn::Mul(LoadUpTo(input + i, width - i), factor);
    StoreUpTo(hn::Mul(unit, LoadUpTo(norm.scale + i, width - i)), output + i, width - i);
  }
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(NormaliseRow);

void Normalise(Workers& workers, Matrix input, const int32_t* picked_rows, NormWeights norm, Matrix output) {
  workers.ForEachRow(output.rows, [&](int row) {
    const float* source = input.row<float>(picked_rows == nullptr ? row : picked_rows[row]);
    HWY_DYNAMIC_DISPATCH(NormaliseRow)(source, input.cols, norm, output.row<float>(row));
  });
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
