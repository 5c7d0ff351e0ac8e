// The plain recurrence, for prompt and generated tokens alike, so no chunking can change a bit. The columns of a head's
// state are independent. They are stored in strips, each of which stays in L1 while it meets all tokens of a run.

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_net.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

constexpr int kStripVectors = 4;
constexpr int kStripColumns = kStripVectors * kLanes;
static_assert(DeltaShape::kStateColumnMultiple % kStripColumns == 0);

// Floats [first, first + count) of the state that a run works on in place.
float* StartState(const LayerStates& states, const StateRun& run, int64_t first, int64_t count) {
  float* state = states.at(run.slots.to) + first;
  if (run.slots.from == StateSlots::kNone) {
    std::fill_n(state, count, 0.0F);
  } else if (run.slots.from != run.slots.to) {
    std::copy_n(states.at(run.slots.from) + first, count, state);
  }
  return state;
}

// Where a row finds `count` floats of the state. Drafts work on a copy.
float* StateFor(int row, const StateRun& run, float* state, int count) {
  thread_local std::vector<float> copy;
  if (row == run.first_draft()) copy.assign(state, state + count);
  return row < run.first_draft() ? state : copy.data();
}

// Turns one head's projections into its q, k or v, in place. Heads are counted through all three.
void ConvolveHead(const DeltaNet& net, const LayerStates& states, const StateRun& run, int head, Matrix projected) {
  const DeltaShape& shape = net.shape;
  const bool is_value = head >= 2 * shape.key_heads;
  const int width = is_value ? shape.value_dim : shape.key_dim;
  const int first = is_value ? 2 * shape.key_width() + (head - 2 * shape.key_heads) * width : head * width;
  const int history_start = kConvolutionHistory * first;
  float* kept = StartState(states, run, history_start, int64_t{kConvolutionHistory} * width);
  for (int row = run.rows.first; row < run.rows.first + run.rows.count; ++row) {
    float* history = StateFor(row, run, kept, kConvolutionHistory * width);  // [kConvolutionHistory, width]
    float* values = projected.row<float>(row) + first;
    Vector squares = hn::Zero(kFloats);
    for (int i = 0; i < width; i += kLanes) {
      Vector sum = hn::Zero(kFloats);
      for (int tap = 0; tap < kConvolutionTaps; ++tap) {
        const Vector input = LoadUpTo(tap < kConvolutionHistory ? history + tap * width + i : values + i, width - i);
        sum = hn::MulAdd(input, LoadUpTo(net.taps + tap * shape.channels() + first + i, width - i), sum);
        if (tap > 0) StoreUpTo(input, history + (tap - 1) * width + i, width - i);
      }
      const Vector active = hn::Mul(sum, Sigmoid(sum));
      squares = hn::MulAdd(active, active, squares);
      StoreUpTo(active, values + i, width - i);
    }
    if (is_value) continue;
    const float length = std::sqrt(hn::ReduceSum(kFloats, squares) + 1e-6F);
    const Vector factor =
        hn::Set(kFloats, 1 / (head < shape.key_heads ? length * std::sqrt(static_cast<float>(width)) : length));
    for (int i = 0; i < width; i += kLanes) {
      StoreUpTo(hn::Mul(LoadUpTo(values + i, width - i), factor), values + i, width - i);
    }
  }
}

// Turns a row's b and a into the strength and the decay of each value head.
void FindRates(const DeltaNet& net, float* rates) {
  const int heads = net.shape.value_heads;
  for (int head = 0; head < heads; ++head) {
    rates[head] = 1 / (1 + std::exp(-rates[head]));
    const float step = rates[heads + head] + net.step_bias[head];
    const float softplus = std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)));
    const float exponent = net.decay_rates[head] * softplus;
    rates[heads + head] = exponent < -40 ? 0 : std::exp(exponent);  // Some CPUs multiply subnormals slowly.
  }
}

struct StripToken {
  const float* query;
  const float* key;
  const float* value;
  float strength;
  float decay;
};

// `strip` is [key_dim, kStripColumns], of which the head has the first `columns`, or all.
HWY_INLINE void UpdateStrip(const StripToken& token, int key_dim, int columns, float* strip, float* output) {
  std::array<Vector, kStripVectors> changes;
  std::array<Vector, kStripVectors> sums;
  HWY_UNROLL(4)
  for (int i = 0; i < kStripVectors; ++i) changes[i] = sums[i] = hn::Zero(kFloats);
  for (int row = 0; row < key_dim; ++row) {
    const Vector key = hn::Set(kFloats, token.key[row]);
    HWY_UNROLL(4)
    for (int i = 0; i < kStripVectors; ++i) {
      changes[i] = hn::MulAdd(hn::LoadU(kFloats, strip + row * kStripColumns + i * kLanes), key, changes[i]);
    }
  }
  const Vector decay = hn::Set(kFloats, token.decay);
  HWY_UNROLL(4)
  for (int i = 0; i < kStripVectors; ++i) {
    const Vector value =
        i * kLanes < columns ? LoadUpTo(token.value + i * kLanes, columns - i * kLanes) : hn::Zero(kFloats);
    changes[i] = hn::Mul(hn::NegMulAdd(changes[i], decay, value), hn::Set(kFloats, token.strength));
  }
  for (int row = 0; row < key_dim; ++row) {
    const Vector key = hn::Set(kFloats, token.key[row]);
    const Vector query = hn::Set(kFloats, token.query[row]);
    HWY_UNROLL(4)
    for (int i = 0; i < kStripVectors; ++i) {
      float* stored = strip + row * kStripColumns + i * kLanes;
      const Vector updated = hn::MulAdd(key, changes[i], hn::Mul(hn::LoadU(kFloats, stored), decay));
      hn::StoreU(updated, kFloats, stored);
      sums[i] = hn::MulAdd(updated, query, sums[i]);
    }
  }
  HWY_UNROLL(4)
  for (int i = 0; i < kStripVectors; ++i) {
    if (i * kLanes < columns) StoreUpTo(sums[i], output + i * kLanes, columns - i * kLanes);
  }
}

void RecurHead(const DeltaNet& net, const LayerStates& states, const StateRun& run, int head, Matrix projected,
               Matrix rates, Matrix output) {
  const DeltaShape& shape = net.shape;
  const int64_t state_start = shape.state_floats() - (shape.value_heads - head) * shape.head_floats();
  float* strip = StartState(states, run, state_start, shape.head_floats());
  const int first = head * shape.value_dim;
  const int first_key = shape.KeyHeadOf(head) * shape.key_dim;
  const int end_row = run.rows.first + run.rows.count;
  for (int column = 0; column < shape.value_dim; column += kStripColumns, strip += shape.key_dim * kStripColumns) {
    for (int row = run.rows.first; row < end_row; ++row) {
      const float* channels = projected.row<float>(row);
      const StripToken token = {.query = channels + first_key,
                                .key = channels + shape.key_width() + first_key,
                                .value = channels + 2 * shape.key_width() + first + column,
                                .strength = rates.row<float>(row)[head],
                                .decay = rates.row<float>(row)[shape.value_heads + head]};
      UpdateStrip(token, shape.key_dim, shape.value_dim - column,
                  StateFor(row, run, strip, shape.key_dim * kStripColumns), output.row<float>(row) + first + column);
    }
  }
  for (int row = run.rows.first; row < end_row; ++row) {
    float* values = output.row<float>(row) + first;
    NormaliseVector(values, shape.value_dim, net.norm, values);
    GateVector(projected.row<float>(row) + shape.channels() + first, values, shape.value_dim, Activation::kSilu,
               values);
  }
}

void RecurInTasks(Workers& workers, const DeltaNet& net, const LayerStates& states, Matrix projected, Matrix rates,
                  Matrix output) {
  const int runs = static_cast<int>(states.runs.size());
  const auto for_each_head = [&](int heads, const auto& body) HWY_ATTR {
    workers.threads.Run(runs * heads, [&](int task, int /*thread*/) {
      if (const StateRun& run = states.runs[task / heads]; run.rows.count > 0) body(run, task % heads);
    });
  };
  workers.ForEachRow(rates.rows, [&](int row) { FindRates(net, rates.row<float>(row)); });
  for_each_head(2 * net.shape.key_heads + net.shape.value_heads,
                [&](const StateRun& run, int head) { ConvolveHead(net, states, run, head, projected); });
  for_each_head(net.shape.value_heads,
                [&](const StateRun& run, int head) { RecurHead(net, states, run, head, projected, rates, output); });
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(RecurInTasks);

void Recur(Workers& workers, const DeltaNet& net, const LayerStates& states, Matrix projected, Matrix rates,
           Matrix output) {
  HWY_DYNAMIC_DISPATCH(RecurInTasks)(workers, net, states, projected, rates, output);
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
