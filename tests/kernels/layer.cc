#include "tests/kernels/layer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace rote::test {
namespace {

std::string Describe(const LayerShape& shape, const std::vector<Format>& formats) {
  std::string name;
  for (const Format& format : formats) name += format.Name() + " ";
  name += fmt::format("weights, hidden {}, ffn {}, vocab {}, heads {}/{} of {}", shape.hidden, shape.ffn, shape.vocab,
                      shape.heads.heads, shape.heads.kv_heads, shape.heads.head_dim);
  if (shape.has_biases) name += ", biases";
  if (shape.interleaves_heads) name += ", interleaved heads";
  if (shape.has_head_norms) name += ", head norms";
  if (shape.has_post_norms) name += ", post-norms";
  if (shape.has_layer_norms) name += ", LayerNorm";
  if (!shape.rotates) name += ", no rotation";
  if (!shape.has_up) name += ", no up";
  if (shape.activation == Activation::kGeluTanh) name += ", GELU";
  if (shape.logit_cap != 0) name += ", capped logits";
  return name;
}

std::vector<StoredPart> QkvParts(const LayerShape& shape) {
  const int head = shape.interleaves_heads ? shape.heads.head_dim : 0;
  return {{shape.heads.query_width(), head}, {shape.heads.kv_width(), head}, {shape.heads.kv_width()}};
}

// The products of a normalised row, which are stored in the activation type.
std::vector<Expected> Project(const Layer& layer, const RandomLinear& linear, std::span<const float> residual) {
  const double roundoff = UnitRoundoff(layer.activations);
  std::vector<Expected> products = linear.Reference(layer.norm.Reference(residual), roundoff);
  for (size_t i = 0; i < products.size(); ++i) {
    // The product may be rounded before its bias is added, after, or both.
    if (layer.shape.has_biases) products[i].tolerance += roundoff * std::abs(products[i].value - linear.bias()[i]);
    products[i] = products[i].StoredAs(layer.activations);
  }
  return products;
}

void Rotate(std::span<Expected> head, std::span<const float> cos_sin) {
  const size_t half = head.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const auto mix = [a = head[i], b = head[half + i]](double of_a, double of_b) {
      return Expected{of_a * a.value + of_b * b.value, std::abs(of_a) * a.tolerance + std::abs(of_b) * b.tolerance};
    };
    head[i] = mix(cos_sin[2 * i], -cos_sin[2 * i + 1]);
    head[half + i] = mix(cos_sin[2 * i + 1], cos_sin[2 * i]);
  }
}

double Activate(Activation activation, double x) {
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

}  // namespace

RandomNorm::RandomNorm(Backend& backend, int width, bool has_shift, int seed)
    : scale_(RandomTable(1, width, seed, 0.5F).cells) {
  for (float& scale : scale_) scale += 1;
  device_scale_ = ToDevice(backend, scale_);
  if (has_shift) {
    shift_ = RandomTable(1, width, seed + 100, 0.5F).cells;
    device_shift_ = ToDevice(backend, shift_);
  }
}

std::vector<double> RandomNorm::Reference(std::span<const float> input) const {
  std::vector<Expected> values;
  for (const float x : input) values.push_back({x, 0});
  Apply(values);
  std::vector<double> output(values.size());
  std::ranges::transform(values, output.begin(), &Expected::value);
  return output;
}

void RandomNorm::Apply(std::span<Expected> values) const {
  const auto width = static_cast<double>(values.size());
  double mean = 0;
  for (const Expected& x : values) mean += shift_.empty() ? 0 : x.value / width;
  double variance = 0;
  double error_variance = 0;
  for (const Expected& x : values) {
    variance += (x.value - mean) * (x.value - mean) / width;
    error_variance += x.tolerance * x.tolerance / width;
  }
  const double root = std::sqrt(variance + kEpsilon);
  // By the triangle inequality, the root moves by no more than the root mean square of the errors.
  const double root_error = std::sqrt(error_variance) / root + kFloatSlack;
  for (size_t i = 0; i < values.size(); ++i) {
    const double scaled = (values[i].value - mean) * scale_[i] / root;
    values[i] = {scaled + (shift_.empty() ? 0 : shift_[i]),
                 values[i].tolerance * std::abs(scale_[i]) / root + std::abs(scaled) * root_error};
  }
}

Layer::Layer(Backend& on, const LayerShape& sizes, const std::vector<Format>& stored_as)
    : backend(on),
      shape(sizes),
      formats(stored_as),
      activations(on.ActivationType(formats[0].type)),
      quantised(std::ranges::any_of(formats, IsQuantised, &Format::type)),
      name(Describe(shape, formats)),
      qkv(on, formats, QkvParts(shape), shape.hidden, shape.has_biases, 1, {.pair_distance = shape.heads.head_dim / 2}),
      attention_output(on, formats, {{shape.hidden}}, shape.heads.query_width(), shape.has_biases, 2),
      gate_up(on, formats, std::vector(shape.has_up ? 2 : 1, StoredPart{shape.ffn}), shape.hidden, shape.has_biases, 3,
              {.pair_distance = shape.ffn}),
      down(on, formats, {{shape.hidden}}, shape.ffn, shape.has_biases, 4),
      head(on, formats, {{shape.vocab}}, shape.hidden, false, 5, {.is_table = true}),
      norm(on, shape.hidden, shape.has_layer_norms, 6),
      post_norm(on, shape.hidden, false, 8),
      query_norm(on, shape.heads.head_dim, false, 9),
      key_norm(on, shape.heads.head_dim, false, 10),
      cos_sin(RandomTable(kPositions, shape.heads.head_dim, 7, 2)) {
  // Unrelated angles, so that a wrong position or pair is never nearly right.
  for (size_t i = 0; i < cos_sin.cells.size(); i += 2) {
    cos_sin.cells[i + 1] = std::sin(cos_sin.cells[i]);
    cos_sin.cells[i] = std::cos(cos_sin.cells[i]);
  }
  device_cos_sin = ToDevice(backend, cos_sin.cells);
  Reserve(backend, limits());
}

WorkLimits Layer::limits() const {
  return {.activations = activations,
          .rows = kMaxRows,
          .generated_rows = kMaxRows,
          .sampled_rows = kMaxRows,
          .hidden = shape.hidden,
          .ffn = shape.ffn,
          .vocab = shape.vocab,
          .heads = shape.heads,
          .quantised = quantised};
}

void Layer::Qkv(Residual& residual, const StepView& step, const PagedKv& kv, Matrix queries) const {
  const HeadTransform transform = {.cos_sin = shape.rotates ? device_cos_sin.data<float>() : nullptr,
                                   .query_norm = shape.has_head_norms ? query_norm.weights() : NormWeights{},
                                   .key_norm = shape.has_head_norms ? key_norm.weights() : NormWeights{}};
  backend.NormQkvRopeStore(residual, norm.weights(), qkv.linear(), transform, step, kv, queries);
}

void Layer::Add(Matrix input, const RandomLinear& linear, Residual& residual) const {
  backend.LinearAdd(input, linear.linear(), {shape.has_post_norms ? post_norm.weights() : NormWeights{}}, residual);
}

void Layer::Gate(Residual& residual, Matrix output) const {
  backend.NormGatedLinear(residual, norm.weights(), gate_up.linear(), {shape.activation}, output);
}

Table Layer::Logits(Residual& residual, const std::vector<int32_t>& picked_rows) const {
  const Buffer picked = ToDevice(backend, picked_rows);
  const DeviceTable logits(backend, DType::kF32, static_cast<int>(picked_rows.size()), shape.vocab);
  backend.NormProject(residual, picked.data<int32_t>(), norm.weights(), *head.linear().weight, shape.logit_cap,
                      logits.matrix());
  return logits.Read();
}

std::vector<Expected> Layer::QkvReference(std::span<const float> residual, int rope_row) const {
  std::vector<Expected> products = Project(*this, qkv, residual);
  const HeadShape heads = shape.heads;
  for (size_t index = 0; std::cmp_less(index, heads.heads + heads.kv_heads); ++index) {
    const std::span one_head = std::span(products).subspan(index * heads.head_dim, heads.head_dim);
    const auto store = [&] {
      for (Expected& element : one_head) element = element.StoredAs(activations);
    };
    if (shape.has_head_norms) {
      (std::cmp_less(index, heads.heads) ? query_norm : key_norm).Apply(one_head);
      store();
    }
    if (shape.rotates) {
      Rotate(one_head, cos_sin[rope_row]);
      store();
    }
  }
  return products;
}

std::vector<Expected> Layer::AddReference(std::span<const float> input, std::span<const float> residual) const {
  std::vector<Expected> sums = down.Reference(std::vector<double>(input.begin(), input.end()), 0);
  if (shape.has_post_norms) post_norm.Apply(sums);
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = {sums[i].value + residual[i], sums[i].tolerance + kFloatSlack * std::abs(residual[i])};
  }
  return sums;
}

std::vector<Expected> Layer::GateReference(std::span<const float> residual) const {
  const double steepest = shape.activation == Activation::kSilu ? 1.1 : 1.13;
  const std::vector<Expected> products = Project(*this, gate_up, residual);
  std::vector<Expected> output;
  for (int i = 0; i < shape.ffn; ++i) {
    const Expected gate = products[i];
    const Expected up = shape.has_up ? products[shape.ffn + i] : Expected{1, 0};
    const double active = Activate(shape.activation, gate.value);
    const double tolerance = steepest * gate.tolerance * (std::abs(up.value) + up.tolerance) +
                             std::abs(active) * (up.tolerance + kFloatSlack * std::abs(up.value));
    output.push_back(Expected{active * up.value, tolerance}.StoredAs(activations));
  }
  return output;
}

std::vector<Expected> Layer::LogitsReference(std::span<const float> residual) const {
  std::vector<Expected> logits = head.Reference(norm.Reference(residual), UnitRoundoff(activations));
  if (shape.logit_cap == 0) return logits;
  for (Expected& logit : logits) {
    logit = {shape.logit_cap * std::tanh(logit.value / shape.logit_cap),
             logit.tolerance + kFloatSlack * std::abs(logit.value)};
  }
  return logits;
}

std::vector<Table> Layer::Decode(DecodeOptions options) const {
  const PageLayout layout({kPositions, kPositions}, options.first_page);
  // The keys and then the values, which start as NaN, lie above the untouched pages.
  const size_t untouched_bytes = SizeOf(activations) * options.first_page * kPageTokens * shape.heads.kv_width();
  const size_t cache_bytes = SizeOf(activations) * layout.SlotCount(shape.heads) * shape.heads.head_dim;
  const Buffer cache = backend.pool().Acquire(untouched_bytes + 2 * cache_bytes);
  backend.Upload(cache.data<std::byte>() + untouched_bytes, std::vector(2 * cache_bytes, std::byte{0xff}));
  const PagedKv kv = {cache.data(), cache.data<std::byte>() + cache_bytes, shape.heads};
  const DeviceTable stream(backend, DType::kF32, kMaxRows, shape.hidden);
  const DeviceTable queries(backend, activations, kMaxRows, shape.heads.query_width());
  const DeviceTable attended(backend, activations, kMaxRows, shape.heads.query_width());
  const DeviceTable gated(backend, activations, kMaxRows, shape.ffn);
  const DeviceTable logits(backend, DType::kF32, 2, shape.vocab);
  const Buffer tokens = ToDevice(backend, std::vector<int32_t>(kMaxRows));
  const Buffer picked_rows = ToDevice(backend, std::vector<int32_t>(2));

  std::vector<Table> results;
  const auto run = [&](const DeviceStep& step, const std::vector<int32_t>& picked, bool replayed) {
    const auto rows_of = [&](const DeviceTable& table) {
      Matrix matrix = table.matrix();
      matrix.rows = step.row_count();
      return matrix;
    };
    const std::function<void()> ops = [&] {
      Residual residual = {.stream = rows_of(stream), .generated_rows = step.view().generated_rows};
      backend.Embed(*head.linear().weight, tokens.data<int32_t>(), tokens.data<int32_t>(), 1, residual);
      Qkv(residual, step.view(), kv, rows_of(queries));
      backend.PagedAttention(rows_of(queries), kv, {.scale = 0.25F}, step.view(), rows_of(attended));
      Add(rows_of(attended), attention_output, residual);
      Gate(residual, rows_of(gated));
      Add(rows_of(gated), down, residual);
      backend.NormProject(residual, picked_rows.data<int32_t>(), norm.weights(), *head.linear().weight, shape.logit_cap,
                          logits.matrix());
    };
    std::vector<int32_t> ids;
    for (const TokenRow& row : step.rows()) ids.push_back((row.position * 7 + row.page_table) % shape.vocab);
    Upload<int32_t>(backend, tokens.data(), ids);
    Upload<int32_t>(backend, picked_rows.data(), picked);
    const PoolCounters before = backend.pool().counters();
    if (replayed) {
      backend.Replay(step.row_count(), ops);
    } else {
      ops();
    }
    const PoolCounters after = backend.pool().counters();
    EXPECT_EQ(after.hits + after.misses, before.hits + before.misses) << "an op took memory from the pool";
    results.push_back(logits.Read());
  };

  run(DeviceStep(backend, layout, {.prompts = {{0, 0, 136}, {1, 0, 14}}}), {135, 149}, false);
  if (options.prompts_only) return results;
  run(DeviceStep(backend, layout, {.generated = {{1, 14}}, .prompts = {{0, 136, 118}}}), {0, 118}, false);
  DeviceStep step(backend, layout, {.generated = {{0, 254}, {1, 15}, {}, {}}});
  run(step, {0, 1}, options.replays);
  step.Update({.generated = {{1, 16}, {0, 255, 3}}});
  run(step, {0, 3}, options.replays);
  step.Update({.generated = {{0, 258}, {1, 17, 2}, {}}});
  run(step, {2, 0}, options.replays);
  return results;
}

void ExpectSameSteps(std::string_view what, const std::vector<Table>& actual, const std::vector<Table>& expected) {
  ASSERT_EQ(actual.size(), expected.size()) << what;
  for (size_t step = 0; step < actual.size(); ++step) {
    ExpectSameBits(fmt::format("logits of step {}; {}", step, what), actual[step], expected[step]);
  }
}

}  // namespace rote::test
