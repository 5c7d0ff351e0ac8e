#include "tools/bench/ceilings.h"

#include <algorithm>
#include <vector>

#include "model/decoder.h"
#include "tools/bench/timing.h"

namespace rote {
namespace {

constexpr int kWidth = 4096;

// Magnitudes between 1/128 and 1/64: zeros would run faster than real weights do.
std::vector<uint16_t> RandomBf16(size_t count) {
  std::vector<uint16_t> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = 0x3c00 | (MixBits(i) & 0x807f);
  return values;
}

// Of one product of [rows, kWidth] with [outputs, kWidth].
double MatmulSeconds(Backend& backend, std::span<const uint16_t> values, DType stored, int rows, int outputs,
                     int repeats) {
  const DType type = backend.ActivationType(DType::kBF16);
  const HostMatrix matrix{std::as_bytes(values).data(), stored, outputs, kWidth};
  const std::unique_ptr<Weight> weight = backend.PrepareWeight({&matrix, 1}, type, {});
  const WorkLimits limits{.activations = type,
                          .rows = rows,
                          .hidden = outputs,
                          .ffn = kWidth,
                          .heads = {1, 1, 64},
                          .quantised = IsQuantised(stored)};
  backend.Reserve({&limits, 1});

  std::vector<std::byte> input(SizeOf(type) * rows * kWidth);
  Convert(values.data(), DType::kBF16, input.data(), type, size_t{kWidth} * rows);
  const Buffer device_input = backend.pool().Acquire(SizeOf(type) * RoundUp(rows, kRowTile) * kWidth);
  const Buffer sums = backend.pool().Acquire(sizeof(float) * RoundUp(rows, kRowTile) * outputs);
  backend.Upload(device_input.data(), input);
  // With a bias a GPU leaves the sum to the next norm, so only the product is timed.
  const Buffer bias = backend.pool().Acquire(sizeof(float) * outputs);
  Upload<float>(backend, bias.data<float>(), std::vector<float>(outputs));
  const Linear linear{.weight = weight.get(), .bias = bias.data<float>()};
  return MedianSeconds([&] {
           for (int i = 0; i < repeats; ++i) {
             Residual residual{.stream = {sums.data(), DType::kF32, rows, outputs}};
             backend.LinearAdd({device_input.data(), type, rows, kWidth}, linear, {}, residual);
           }
           float first = 0;
           Download(backend, std::span(&first, 1), sums.data());
         }) /
         repeats;
}

// Counting what is read and what is written.
double CopyBytesPerSecond(Backend& backend, int repeats) {
  constexpr size_t kBytes = size_t{512} << 20;
  const Buffer from = backend.pool().Acquire(kBytes);
  const Buffer to = backend.pool().Acquire(kBytes);
  return 2.0 * kBytes * repeats / MedianSeconds([&] {
           for (int i = 0; i < repeats; ++i) backend.Copy(to.data(), from.data(), kBytes);
           float first = 0;
           Download(backend, std::span(&first, 1), to.data());
         });
}

}  // namespace

double Ceilings::PrefillRate(int tokens) const {
  return flops / (2 * layer_parameters + attention_flops_per_key * tokens / 2);
}

double Ceilings::DecodeRate(int batch, int depth) const {
  const double parameters = layer_parameters + head_parameters;
  const double reading = (parameters * bytes_per_parameter + kv_bytes_per_token * depth * batch) / bytes_per_second;
  return batch / std::max(reading, 2 * parameters * batch / flops);
}

Ceilings MeasureCeilings(Backend& backend, const Model& model) {
  constexpr int kStreamedRows = 65536;  // 512 MiB, which no cache holds.
  const std::vector<uint16_t> values = RandomBf16(size_t{kStreamedRows} * kWidth);
  const bool gpu = backend.Info().queues_work;
  const int rows = gpu ? 4096 : 256;
  const int outputs = gpu ? 8192 : 2048;
  const int repeats = gpu ? 20 : 1;
  // The CPU multiplies quantised weights as integers, which is faster. The same bytes make valid blocks.
  const DType multiplied = !gpu && IsQuantised(model.weights.dtype) ? DType::kQ8_0 : DType::kBF16;
  const ModelSpec& spec = model.spec;
  double layer_widths = 0;
  double query_widths = 0;
  for (const LayerSpec& layer : spec.layers) {
    // Of the experts, only those that one token reads.
    layer_widths += layer.mixed_width() + 3.0 * layer.mlp.width;
    if (layer.experts) layer_widths += layer.experts->count + 3.0 * layer.experts->chosen * layer.experts->width;
    if (layer.delta_net) {
      layer_widths += layer.delta_net->channels() + layer.delta_net->value_width();
      continue;
    }
    const HeadShape& heads = layer.attention.heads;
    layer_widths += heads.qkv_width() + (layer.attention.output_gate ? heads.query_width() : 0);
    query_widths += heads.query_width();
  }
  const Ceilings ceilings{
      .bytes_per_second =
          gpu ? CopyBytesPerSecond(backend, repeats)
              : 2.0 * kStreamedRows * kWidth / MatmulSeconds(backend, values, DType::kBF16, 1, kStreamedRows, repeats),
      .flops = 2.0 * rows * outputs * kWidth / MatmulSeconds(backend, values, multiplied, rows, outputs, repeats),
      .layer_parameters = layer_widths * spec.hidden,
      .head_parameters = 1.0 * spec.vocab * spec.hidden,
      .bytes_per_parameter = static_cast<double>(model.weights.bytes()) / static_cast<double>(model.weights.parameters),
      .kv_bytes_per_token = static_cast<double>(KvBytesPerToken(spec, backend.ActivationType(model.weights.dtype))),
      .attention_flops_per_key = 4 * query_widths};
  backend.pool().Trim();
  return ceilings;
}

}  // namespace rote
