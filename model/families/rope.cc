#include "model/families/rope.h"

#include <cmath>
#include <numbers>
#include <span>

// Frequencies are rounded to float32 at the same steps as in transformers: positions multiply any difference.
namespace rote {
namespace {

constexpr Bounds<double> kTheta = {1, 1e15};
constexpr Bounds<double> kFactor = {1e-3, 1e9};
constexpr Bounds<double> kLength = {1, 1e9};

std::vector<float> UnscaledFrequencies(int head_dim, float theta) {
  std::vector<float> frequencies;
  for (int i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    frequencies.push_back(1 / static_cast<float>(std::pow(double{theta}, double{exponent})));
  }
  return frequencies;
}

void ScaleLinearly(const Config& rope, std::span<float> frequencies) {
  const auto factor = static_cast<float>(rope.Number("factor", kFactor));
  for (float& frequency : frequencies) frequency /= factor;
}

// Slows the waves that are long beside the length the model was trained on, keeps short ones, and blends between.
void ScaleAsLlama3(const Config& rope, float trained_length, std::span<float> frequencies) {
  const auto factor = static_cast<float>(rope.Number("factor", kFactor));
  const auto low = static_cast<float>(rope.Number("low_freq_factor", kFactor));
  const auto high = static_cast<float>(rope.Number("high_freq_factor", kFactor));
  if (high < low) rope.Refuse("high_freq_factor", "it must not be under low_freq_factor");
  for (float& frequency : frequencies) {
    const float wavelength = 1 / frequency * (2 * std::numbers::pi_v<float>);
    if (wavelength > trained_length / low) {
      frequency /= factor;
    } else if (wavelength >= trained_length / high && high > low) {
      const float kept = (1 / wavelength * trained_length - low) / (high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

}  // namespace

RopeSpec ReadRope(const Config& config, int head_dim, int context, double default_theta) {
  const Config rope = config.Object(config.IsActive("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const Config& level : {config, rope}) {
    if (level.IsActive("partial_rotary_factor", 1)) level.Refuse("partial_rotary_factor", "rote rotates whole heads");
  }
  if (config.IsActive("rope_interleaved")) config.Refuse("rope_interleaved", "rote pairs the two halves of a head");
  if (rope.Has("full_attention")) rope.Refuse("full_attention", "rote needs one RoPE setting for all layers");

  const double theta = rope.Number("rope_theta", kTheta, config.Number("rope_theta", kTheta, default_theta));
  RopeSpec spec = {UnscaledFrequencies(head_dim, static_cast<float>(theta))};

  const std::string_view type_key = rope.Has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.String(type_key, "default");
  if (type == "linear") {
    ScaleLinearly(rope, spec.frequencies);
  } else if (type == "llama3") {
    constexpr std::string_view kLengthKey = "original_max_position_embeddings";
    const double trained_length = config.Number(kLengthKey, kLength, rope.Number(kLengthKey, kLength, context));
    ScaleAsLlama3(rope, static_cast<float>(trained_length), spec.frequencies);
  } else if (type != "default") {
    rope.Refuse(type_key, "rote supports default, linear and llama3");
  }
  return spec;
}

}  // namespace rote
