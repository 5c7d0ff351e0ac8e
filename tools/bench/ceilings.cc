#include "tools/bench/ceilings.h"

#include <algorithm>
#include <vector>

#include "model/decoder.h"
#include "tools/bench/timing.h"

namespace rote {
namespace {

constexpr int kRepeats = 20;

double SecondsOfEach(Backend& backend, const Buffer& output, const std::function<void()>& op) {
  return MedianSeconds([&] {
           for (int i = 0; i < kRepeats; ++i) op();
           float first = 0;
           Download(backend, std::span(&first, 1), output.data());
         }) /
         kRepeats;
}

double MatmulFlops(Backend& backend) {
  constexpr int kWidth = 4096;  // Also the rows.
  constexpr int kOutputs = 8192;
  // Magnitudes between 1/128 and 1/64: zeros would run faster than real weights do.
  std::vector<uint16_t> values(size_t{kOutputs} * kWidth);
  for (size_t i = 0; i < values.size(); ++i) values[i] = 0x3c00 | (MixBits(i) & 0x807f);
  const HostMatrix matrix{std::as_bytes(std::span(values)).data(), DType::kBF16, kOutputs, kWidth};
  const std::unique_ptr<Weight> weight = backend.PrepareWeight({&matrix, 1}, DType::kBF16, {});
  const WorkLimits limits{
      .activations = DType::kBF16, .rows = kWidth, .hidden = kOutputs, .ffn = kWidth, .heads = {1, 1, 64}};
  backend.Reserve({&limits, 1});

  const Buffer input = backend.pool().Acquire(sizeof(uint16_t) * kWidth * kWidth);
  Upload<uint16_t>(backend, input.data(), std::span(values).first(size_t{kWidth} * kWidth));
  const Buffer sums = backend.pool().Acquire(sizeof(float) * kWidth * kOutputs);
  // With a bias a GPU leaves the sum to the next norm, so only the product is timed.
  const Buffer bias = backend.pool().Acquire(sizeof(float) * kOutputs);
  Upload<float>(backend, bias.data<float>(), std::vector<float>(kOutputs));
  return 2.0 * kWidth * kWidth * kOutputs / SecondsOfEach(backend, sums, [&] {
           Residual residual{.stream = {sums.data(), DType::kF32, kWidth, kOutputs}};
           backend.LinearAdd({input.data(), DType::kBF16, kWidth, kWidth}, {weight.get(), bias.data<float>()}, {},
                             residual);
         });
}

// Counting what is read and what is written.
double CopyBytesPerSecond(Backend& backend) {
  constexpr size_t kBytes = size_t{512} << 20;
  const Buffer from = backend.pool().Acquire(kBytes);
  const Buffer to = backend.pool().Acquire(kBytes);
  return 2.0 * kBytes / SecondsOfEach(backend, to, [&] { backend.Copy(to.data(), from.data(), kBytes); });
}

// Of the experts, only those that one token reads.
double ParametersOf(const LayerSpec& layer, int hidden) {
  double width = layer.mixed_width() + 3.0 * layer.mlp.width;
  if (layer.experts) width += layer.experts->count + 3.0 * layer.experts->chosen * layer.experts->width;
  if (layer.delta_net) return hidden * (width + layer.delta_net->channels() + layer.delta_net->value_width());
  const AttentionSpec& attention = layer.attention;
  const int stored = attention.reads_layer ? 0 : attention.keys_as_values ? 1 : 2;
  return hidden * (width + (attention.output_gate ? 2 : 1) * attention.heads.query_width() +
                   stored * attention.heads.kv_heads * attention.heads.head_dim);
}

}  // namespace

Ceilings::Ceilings(Backend& backend, const Model& model)
    : model_(&model),
      activations_(backend.ActivationType(model.weights.dtype)),
      bytes_per_second_(CopyBytesPerSecond(backend)),
      flops_(MatmulFlops(backend)) {
  backend.pool().Trim();
}

// Tensor cores take FP8 twice as fast.
double Ceilings::SecondsPerParameter() const {
  return (model_->weights.bytes_by_type.contains(DType::kFp8) ? 1 : 2) / flops_;
}

double Ceilings::PrefillRate(int tokens) const {
  double seconds = 0;
  double needed_seconds = 0;  // Most tokens go no further than the last layer that stores something.
  for (const LayerSpec& layer : model_->spec.layers) {
    if (!layer.attention.reads_layer) needed_seconds = seconds;
    seconds += ParametersOf(layer, model_->spec.hidden) * SecondsPerParameter();
    if (layer.delta_net) continue;
    const int window = layer.attention.scores.window;
    seconds += 2.0 * layer.mixed_width() * (window > 0 ? std::min(window, tokens) : tokens) / flops_;
  }
  return 1 / needed_seconds;
}

double Ceilings::DecodeRate(int batch, int depth) const {
  const ModelSpec& spec = model_->spec;
  double parameters = 1.0 * spec.vocab * spec.hidden;
  for (const LayerSpec& layer : spec.layers) parameters += ParametersOf(layer, spec.hidden);
  const double share_read = parameters / static_cast<double>(model_->weights.parameters);
  const double bytes = share_read * static_cast<double>(model_->weights.bytes()) +
                       static_cast<double>(batch * KvBytesOfSequence(spec, activations_, depth));
  return batch / std::max(bytes / bytes_per_second_, batch * parameters * SecondsPerParameter());
}

}  // namespace rote
