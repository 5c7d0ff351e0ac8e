#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gated_activation.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

void GateRow(const float* gate_up, int width, float* output) {
  const Vector one = hn::Set(kFloats, 1.0F);
  for (int i = 0; i < width; i += kLanes) {
    const Vector gate = LoadUpTo(gate_up + i, width - i);
    // Written with exp(-|gate|), which cannot overflow.
    const Vector decay = ExpOfNonPositive(hn::Neg(hn::Abs(gate)));
    const Vector sigmoid = hn::Div(hn::IfThenElse(hn::IsNegative(gate), decay, one), hn::Add(one, decay));
    StoreUpTo(hn::Mul(hn::Mul(gate, sigmoid), LoadUpTo(gate_up + width + i, width - i)), output + i, width - i);
  }
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(GateRow);

void GatedActivation(Workers& workers, Matrix gate_up, Matrix output) {
  workers.ForEachRow(output.rows, [&](int row) {
    HWY_DYNAMIC_DISPATCH(GateRow)(gate_up.row<float>(row), output.cols, output.row<float>(row));
  });
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
