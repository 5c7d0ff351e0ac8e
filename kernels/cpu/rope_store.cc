#include <algorithm>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rope_store.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// `cos_sin` is [half, 2], and a head is 2 · half wide.
void RotateHead(const float* head, const float* cos_sin, int half, float* rotated) {
  for (int i = 0; i < half; i += kLanes) {
    const int count = half - i;
    const Vector low = LoadUpTo(cos_sin + 2 * i, 2 * count);
    const Vector high = 2 * count > kLanes ? LoadUpTo(cos_sin + 2 * i + kLanes, 2 * count - kLanes) : hn::Zero(kFloats);
    const Vector cos = hn::ConcatEven(kFloats, high, low);
    const Vector sin = hn::ConcatOdd(kFloats, high, low);
    const Vector a = LoadUpTo(head + i, count);
    const Vector b = LoadUpTo(head + half + i, count);
    StoreUpTo(hn::NegMulAdd(b, sin, hn::Mul(a, cos)), rotated + i, count);
    StoreUpTo(hn::MulAdd(b, cos, hn::Mul(a, sin)), rotated + half + i, count);
  }
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(RotateHead);

void RopeStore(Workers& workers, Matrix qkv, const HeadTransform& transform, const StepView& step, const PagedKv& kv,
               Matrix queries) {
  const int head_dim = kv.shape.head_dim;
  workers.ForEachRow(qkv.rows, [&](int row) {
    const TokenRow& token = step.rows[row];
    if (token.is_padding()) return;
    const auto store_transformed = [&](float* head, NormWeights norm, float* to) {
      if (norm.scale != nullptr) NormaliseVector(head, head_dim, norm, head);
      if (transform.cos_sin == nullptr) {
        std::copy_n(head, head_dim, to);
      } else {
        const float* cos_sin = transform.cos_sin + (int64_t{token.position} + token.rope_offset) * head_dim;
        HWY_DYNAMIC_DISPATCH(RotateHead)(head, cos_sin, head_dim / 2, to);
      }
    };
    auto* query = qkv.row<float>(row);
    float* key = query + kv.shape.query_width();
    const float* value = key + kv.shape.kv_width();
    for (int head = 0; head < kv.shape.heads; ++head) {
      store_transformed(query + head * head_dim, transform.query_norm, queries.row<float>(row) + head * head_dim);
    }
    const int query_width = kv.shape.query_width();
    if (qkv.cols == query_width) return;
    std::copy_n(value + kv.shape.kv_width(), queries.cols - query_width, queries.row<float>(row) + query_width);
    for (int head = 0; head < kv.shape.kv_heads; ++head) {
      const int64_t slot = kv.Offset(step.pages + token.page_table, token.position, head);
      store_transformed(key + head * head_dim, transform.key_norm, static_cast<float*>(kv.keys) + slot);
      NormaliseVector(value + head * head_dim, head_dim, transform.value_norm, static_cast<float*>(kv.values) + slot);
    }
  });
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
