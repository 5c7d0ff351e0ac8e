#include "tests/kernels/layer.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

namespace rote::test {

RandomLinear::RandomLinear(Backend& backend, DType type, const std::vector<int>& part_rows, int inputs, bool has_bias,
                           int seed)
    : weights_(RandomTable(std::reduce(part_rows.begin(), part_rows.end()), inputs, seed,
                           1 / std::sqrt(static_cast<float>(inputs)), type)) {
  std::vector<HostMatrix> parts;
  int first_row = 0;
  for (const int rows : part_rows) {
    // Each part has an odd address, and ends where its allocation does.
    const size_t count = static_cast<size_t>(rows) * inputs;
    std::byte* stored = stored_parts_.emplace_back(1 + SizeOf(type) * count).data() + 1;
    Convert(weights_[first_row].data(), DType::kF32, stored, type, count);
    parts.push_back({stored, type, rows, inputs});
    first_row += rows;
  }
  weight_ = backend.PrepareWeight(parts, backend.ActivationType(type));
  EXPECT_EQ(weight_->outputs, weights_.rows);
  EXPECT_EQ(weight_->inputs, inputs);
  if (has_bias) {
    bias_ = RandomTable(1, weights_.rows, seed + 100).cells;
    device_bias_ = ToDevice(backend, bias_);
  }
}

std::vector<Expected> RandomLinear::Reference(std::span<const double> input, double input_roundoff) const {
  std::vector<Expected> outputs;
  for (int output = 0; output < weights_.rows; ++output) {
    const std::span<const float> row = weights_[output];
    double sum = bias_.empty() ? 0 : bias_[output];
    double magnitudes = std::abs(sum);
    double squares = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      const double term = input[i] * row[i];
      sum += term;
      magnitudes += std::abs(term);
      squares += term * term;
    }
    outputs.push_back({sum, kFloatSlack * magnitudes + kRoundoffsPerNorm * input_roundoff * std::sqrt(squares)});
  }
  return outputs;
}

Layer::Layer(Backend& on, const LayerShape& sizes, DType weight_type)
    : backend(on),
      shape(sizes),
      activations(on.ActivationType(weight_type)),
      name(fmt::format("{} weights, hidden {}, ffn {}, vocab {}, heads {}/{} of {}{}", NameOf(weight_type),
                       shape.hidden, shape.ffn, shape.vocab, shape.heads.heads, shape.heads.kv_heads,
                       shape.heads.head_dim, shape.has_biases ? ", biases" : "")),
      qkv(on, weight_type, {shape.heads.query_width(), shape.heads.kv_width(), shape.heads.kv_width()}, shape.hidden,
          shape.has_biases, 1),
      attention_output(on, weight_type, {shape.hidden}, shape.heads.query_width(), shape.has_biases, 2),
      gate_up(on, weight_type, {shape.ffn, shape.ffn}, shape.hidden, shape.has_biases, 3),
      down(on, weight_type, {shape.hidden}, shape.ffn, shape.has_biases, 4),
      head(on, weight_type, {shape.vocab}, shape.hidden, false, 5),
      norm_scale(RandomTable(1, shape.hidden, 6, 0.5F)),
      cos_sin(RandomTable(kPositions, shape.heads.head_dim, 7, 2)) {
  for (float& scale : norm_scale.cells) scale += 1;
  // Unrelated angles, so that a wrong position or pair is never nearly right.
  for (size_t i = 0; i < cos_sin.cells.size(); i += 2) {
    cos_sin.cells[i + 1] = std::sin(cos_sin.cells[i]);
    cos_sin.cells[i] = std::cos(cos_sin.cells[i]);
  }
  device_norm_scale = ToDevice(backend, norm_scale.cells);
  device_cos_sin = ToDevice(backend, cos_sin.cells);
  backend.Reserve({.activations = activations,
                   .rows = kMaxRows,
                   .generated_rows = kMaxRows,
                   .sampled_rows = kMaxRows,
                   .hidden = shape.hidden,
                   .ffn = shape.ffn,
                   .vocab = shape.vocab,
                   .heads = shape.heads});
}

Table Layer::Logits(Residual& residual, const std::vector<int32_t>& picked_rows) const {
  const Buffer picked = ToDevice(backend, picked_rows);
  const DeviceTable logits(backend, DType::kF32, static_cast<int>(picked_rows.size()), shape.vocab);
  backend.NormProject(residual, picked.data<int32_t>(), norm(), *head.linear().weight, logits.matrix());
  return logits.Read();
}

std::vector<Table> Layer::Decode(bool replay) const {
  const PageLayout layout({kPositions, kPositions});
  const DeviceTable keys(backend, activations, layout.SlotCount(shape.heads), shape.heads.head_dim);
  const DeviceTable values(backend, activations, layout.SlotCount(shape.heads), shape.heads.head_dim);
  const PagedKv kv = {keys.matrix().data, values.matrix().data, shape.heads};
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
      Residual residual = {.stream = rows_of(stream)};
      backend.Embed(*head.linear().weight, tokens.data<int32_t>(), tokens.data<int32_t>(), residual);
      backend.NormQkvRopeStore(residual, norm(), qkv.linear(), rope(), step.view(), kv, rows_of(queries));
      backend.PagedAttention(rows_of(queries), kv, {.scale = 0.25F}, step.view(), rows_of(attended));
      backend.LinearAdd(rows_of(attended), attention_output.linear(), residual);
      backend.NormGatedLinear(residual, norm(), gate_up.linear(), rows_of(gated));
      backend.LinearAdd(rows_of(gated), down.linear(), residual);
      backend.NormProject(residual, picked_rows.data<int32_t>(), norm(), *head.linear().weight, logits.matrix());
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
  run(DeviceStep(backend, layout, {.generated = {{1, 14}}, .prompts = {{0, 136, 118}}}), {0, 118}, false);
  DeviceStep step(backend, layout, {.generated = {{0, 254}, {1, 15}, {}, {}}});
  run(step, {0, 1}, replay);
  step.Update({.generated = {{1, 16}, {0, 255, 3}}});
  run(step, {0, 3}, replay);
  step.Update({.generated = {{0, 258}, {1, 17, 2}, {}}});
  run(step, {2, 0}, replay);
  return results;
}

}  // namespace rote::test
