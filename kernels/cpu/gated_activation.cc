#include <cmath>
#include <numbers>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gated_activation.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// GELU is x (1 + tanh u) / 2 with u = sqrt(2 / π) (x + 0.044715 x³), and (1 + tanh u) / 2 is the sigmoid of 2 u.
HWY_INLINE Vector Activate(Vector x, Activation activation) {
  if (activation == Activation::kSilu) return hn::Mul(x, Sigmoid(x));
  constexpr float kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Vector slope = hn::MulAdd(hn::Mul(x, x), hn::Set(kFloats, kLinear * 0.044715F), hn::Set(kFloats, kLinear));
  return hn::Mul(x, Sigmoid(hn::Mul(x, slope)));
}

// Unlike Min, it keeps a NaN.
HWY_INLINE Vector AtMostLimit(Vector x) {
  const Vector limit = hn::Set(kFloats, kClampLimit);
  return hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

void GateClampedRow(const float* gates, const float* ups, int width, float* output) {
  for (int i = 0; i < width; i += kLanes) {
    const Vector gate = AtMostLimit(LoadUpTo(gates + i, width - i));
    const Vector up = hn::Sub(hn::Set(kFloats, 1), AtMostLimit(hn::Neg(AtMostLimit(LoadUpTo(ups + i, width - i)))));
    StoreUpTo(hn::Mul(hn::Mul(gate, Sigmoid(hn::Mul(gate, hn::Set(kFloats, kClampedSlope)))), up), output + i,
              width - i);
  }
}

// `up` may be null.
void GateRow(const float* gate, const float* up, int width, Activation activation, float* output) {
  if (activation == Activation::kClampedSilu) return GateClampedRow(gate, up, width, output);
  if (activation == Activation::kGeluErf) {
    for (int i = 0; i < width; ++i) output[i] = gate[i] * std::erfc(-gate[i] / std::numbers::sqrt2_v<float>) / 2;
    return;
  }
  for (int i = 0; i < width; i += kLanes) {
    const Vector active = Activate(LoadUpTo(gate + i, width - i), activation);
    StoreUpTo(up == nullptr ? active : hn::Mul(active, LoadUpTo(up + i, width - i)), output + i, width - i);
  }
}

void SigmoidGateRow(const float* gate, int width, float* values) {
  for (int i = 0; i < width; i += kLanes) {
    StoreUpTo(hn::Mul(Sigmoid(LoadUpTo(gate + i, width - i)), LoadUpTo(values + i, width - i)), values + i, width - i);
  }
}

void AddScaledRow(const float* added, float factor, int width, float* sums) {
  for (int i = 0; i < width; i += kLanes) {
    StoreUpTo(hn::MulAdd(LoadUpTo(added + i, width - i), hn::Set(kFloats, factor), LoadUpTo(sums + i, width - i)),
              sums + i, width - i);
  }
}

void CapRow(float cap, int width, float* row) {
  for (int i = 0; i < width; i += kLanes) StoreUpTo(SoftCapped(LoadUpTo(row + i, width - i), cap), row + i, width - i);
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(GateRow);
HWY_EXPORT(SigmoidGateRow);
HWY_EXPORT(AddScaledRow);
HWY_EXPORT(CapRow);

void GateVector(const float* gate, const float* up, int width, Activation activation, float* output) {
  HWY_DYNAMIC_DISPATCH(GateRow)(gate, up, width, activation, output);
}

void MultiplyBySigmoid(const float* gate, int width, float* values) {
  HWY_DYNAMIC_DISPATCH(SigmoidGateRow)(gate, width, values);
}

void AddScaled(const float* added, float factor, int width, float* sums) {
  HWY_DYNAMIC_DISPATCH(AddScaledRow)(added, factor, width, sums);
}

void GatedActivation(Workers& workers, Matrix gate_up, Gating gating, Matrix output) {
  workers.ForEachRow(output.rows, [&](int row) {
    const float* gate = gate_up.row<float>(row);
    const float* up = gate_up.cols > output.cols ? gate + output.cols : gating.ups + int64_t{row} * gating.up_stride;
    GateVector(gate, up, output.cols, gating.activation, output.row<float>(row));
  });
}

void SoftCap(Workers& workers, float cap, Matrix logits) {
  workers.ForEachRow(logits.rows,
                     [&](int row) { HWY_DYNAMIC_DISPATCH(CapRow)(cap, logits.cols, logits.row<float>(row)); });
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
