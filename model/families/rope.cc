#include "model/families/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <span>

// Frequencies are rounded to float32 at the same steps as in transformers: positions multiply any difference.
namespace rote {
namespace {

constexpr Bounds<double> kTheta = {2, 1e15};
constexpr Bounds<double> kFactor = {1e-3, 1e9};
constexpr Bounds<int> kLength = {2, 1 << 24};
constexpr std::string_view kLengthKey = "original_max_position_embeddings";
constexpr std::string_view kPartKey = "partial_rotary_factor";

// What a RoPE object leaves to the rest of the config.
struct RopeBasis {
  double theta = 0;
  int head_dim = 0;
  int width = 0;  // How much of a head is rotated.
  int context = 0;
  int trained_length = 0;  // 0: that of the RoPE object, or else the context.
};

std::vector<float> Frequencies(const RopeBasis& basis, std::span<const double> divisors = {}) {
  std::vector<float> frequencies;
  for (int i = 0; i < basis.width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(basis.width);
    const auto power = static_cast<float>(std::pow(double{static_cast<float>(basis.theta)}, double{exponent}));
    frequencies.push_back(1 / (divisors.empty() ? power : static_cast<float>(divisors[i / 2]) * power));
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

double ExtensionFactor(const Config& rope, const RopeBasis& basis) {
  return rope.Number("factor", kFactor, static_cast<double>(basis.context) / basis.trained_length);
}

// Keeps the pairs that turn often within the trained length, slows those that turn seldom, and blends between.
void ScaleAsYarn(const Config& rope, const RopeBasis& basis, RopeSpec& spec) {
  const double factor = ExtensionFactor(rope, basis);
  const auto pair_with_turns = [&](double turns) {
    return basis.width * std::log(basis.trained_length / (turns * 2 * std::numbers::pi)) / (2 * std::log(basis.theta));
  };
  const bool truncate = rope.Bool("truncate", true);
  const double fast = pair_with_turns(rope.Number("beta_fast", kFactor, 32));
  const double slow = pair_with_turns(rope.Number("beta_slow", kFactor, 1));
  const double low = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncate ? std::ceil(slow) : slow, basis.width - 1.0);
  const auto ramp = static_cast<float>(high == low ? 0.001 : high - low);
  const std::vector<float> slowed = Frequencies(basis, std::vector<double>(basis.width / 2, factor));
  for (size_t i = 0; i < slowed.size(); ++i) {
    const float kept = 1 - std::clamp((static_cast<float>(i) - static_cast<float>(low)) / ramp, 0.0F, 1.0F);
    spec.frequencies[i] = slowed[i] * (1 - kept) + spec.frequencies[i] * kept;
  }

  const auto growth = [&](double rate) { return factor <= 1 ? 1 : 0.1 * rate * std::log(factor) + 1; };
  const double rate = rope.Number("mscale", {0, 1e3}, 0);
  const double rate_all = rope.Number("mscale_all_dim", {0, 1e3}, 0);
  const double magnitude = rate > 0 && rate_all > 0 ? growth(rate) / growth(rate_all) : growth(1);
  spec.magnitude = static_cast<float>(rope.Number("attention_factor", kFactor, magnitude));
}

void ScaleAsLongRope(const Config& rope, const RopeBasis& basis, RopeSpec& spec) {
  const auto divided = [&](std::string_view key) {
    const std::vector<double> divisors = rope.Numbers(key, kFactor);
    if (std::ssize(divisors) != basis.width / 2) rope.Refuse(key, fmt::format("expected {} numbers", basis.width / 2));
    return Frequencies(basis, divisors);
  };
  for (const char* key : {"short_mscale", "long_mscale"}) {
    if (rope.Has(key)) rope.Refuse(key, "rote has one attention_factor for all lengths");
  }
  spec.frequencies = divided("long_factor");
  spec.short_frequencies = divided("short_factor");
  spec.short_length = basis.trained_length;
  const double factor = ExtensionFactor(rope, basis);
  const double magnitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(basis.trained_length));
  spec.magnitude = static_cast<float>(rope.Number("attention_factor", kFactor, magnitude));
}

Config RopeObject(const Config& config) {
  return config.Object(config.IsActive("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

std::string_view TypeKey(const Config& rope) { return rope.Has("rope_type") ? "rope_type" : "type"; }

RopeSpec ScaledRope(const Config& config, const Config& rope, std::string_view type, RopeBasis basis) {
  if (config.IsActive("rope_interleaved")) config.Refuse("rope_interleaved", "rote pairs the two halves of a head");
  if (rope.Has("full_attention")) rope.Refuse("full_attention", "this family has one RoPE setting for all layers");
  basis.theta = rope.Number("rope_theta", kTheta, basis.theta);
  RopeSpec spec = {basis.head_dim, Frequencies(basis)};
  if (type == "default") return spec;

  basis.trained_length =
      config.Int(kLengthKey, kLength,
                 basis.trained_length > 0 ? basis.trained_length : rope.Int(kLengthKey, kLength, basis.context));
  if (type == "linear") {
    ScaleLinearly(rope, spec.frequencies);
  } else if (type == "llama3") {
    ScaleAsLlama3(rope, static_cast<float>(basis.trained_length), spec.frequencies);
  } else if (type == "yarn") {
    ScaleAsYarn(rope, basis, spec);
  } else if (type == "longrope") {
    ScaleAsLongRope(rope, basis, spec);
  } else {
    rope.Refuse(TypeKey(rope), "rote supports default, linear, llama3, yarn and longrope");
  }
  return spec;
}

RopeSpec WholeHeadRope(const Config& config, const Config& rope, const ModelSpec& spec, double theta) {
  for (const Config& level : {config, rope}) {
    if (level.IsActive(kPartKey, 1)) level.Refuse(kPartKey, "this family rotates whole heads");
  }
  const int head_dim = spec.layers.front().attention.heads.head_dim;
  return ScaledRope(config, rope, rope.String(TypeKey(rope), "default"), {theta, head_dim, head_dim, spec.context});
}

RopeBasis PartialBasis(const Config& config, const Config& rope, const ModelSpec& spec, double default_part) {
  const Config& level = rope.Has(kPartKey) ? rope : config;
  const int head_dim = spec.layers.front().attention.heads.head_dim;
  const auto width = static_cast<int>(head_dim * level.Number(kPartKey, {0, 1}, default_part));
  if (width == 0 || width % 2 != 0) level.Refuse(kPartKey, fmt::format("RoPE needs whole pairs, not {} values", width));
  return {config.Number("rope_theta", kTheta, 1e4), head_dim, width, spec.context};
}

}  // namespace

RopeSpec ReadRope(const Config& config, const ModelSpec& spec, double default_theta) {
  return WholeHeadRope(config, RopeObject(config), spec, config.Number("rope_theta", kTheta, default_theta));
}

RopeSpec ReadRopeOr(const Config& config, const ModelSpec& spec, double default_theta, Json fallback) {
  if (config.IsActive("rope_scaling") || config.Has("rope_parameters")) return ReadRope(config, spec, default_theta);
  return WholeHeadRope(config, Config(std::move(fallback), "the family's RoPE"), spec,
                       config.Number("rope_theta", kTheta, default_theta));
}

RopeSpec ReadPartialRope(const Config& config, const ModelSpec& spec, double default_part) {
  const Config rope = RopeObject(config);
  return ScaledRope(config, rope, rope.String(TypeKey(rope), "default"),
                    PartialBasis(config, rope, spec, default_part));
}

RopeSpec ReadPhi3Rope(const Config& config, const ModelSpec& spec) {
  const Config rope = RopeObject(config);
  RopeBasis basis = PartialBasis(config, rope, spec, 1);
  basis.trained_length = 4096;
  std::string type = rope.String(TypeKey(rope), "default");
  if (type == "su" || type == "yarn") type = "longrope";
  if (type != "default" && type != "longrope") rope.Refuse(TypeKey(rope), "phi3 has only default and longrope");
  return ScaledRope(config, rope, type, basis);
}

std::vector<RopeSpec> ReadGemma3Ropes(const Config& config, const ModelSpec& spec) {
  const Config by_type = config.Object("rope_parameters");
  const bool has_scaling = config.IsActive("rope_scaling");
  if (by_type.Has(TypeKey(by_type)) || by_type.Has("rope_theta") || (has_scaling && by_type.Has("full_attention"))) {
    config.Refuse("rope_parameters", "expected full_attention and sliding_attention in it, and no rope_scaling beside");
  }
  const auto read = [&](const Config& rope, std::string_view theta_key, double theta) {
    RopeSpec result = WholeHeadRope(config, rope, spec, config.Number(theta_key, kTheta, theta));
    if (result.short_length > 0) rope.Refuse(TypeKey(rope), "rote needs LongRoPE to serve all layers");
    return result;
  };
  return {read(has_scaling ? config.Object("rope_scaling") : by_type.Object("full_attention"), "rope_theta", 1e6),
          read(by_type.Object("sliding_attention"), "rope_local_base_freq", 1e4)};
}

// `proportional` keeps the pairs and frequencies of the whole head, and stops the slower ones.
RopeSpec ReadGemma4Rope(const Config& config, const ModelSpec& spec, bool slides, int head_dim) {
  if (config.IsActive("rope_scaling")) config.Refuse("rope_scaling", "this family has only rope_parameters");
  const char* layer_type = slides ? "sliding_attention" : "full_attention";
  const Config by_type = config.Object("rope_parameters");
  const bool is_given = config.Has("rope_parameters");
  if (is_given && !by_type.Has(layer_type)) by_type.Refuse(layer_type, "it is required");
  const Config rope = by_type.Object(layer_type);
  const RopeBasis basis = {slides ? 1e4 : 1e6, head_dim, head_dim, spec.context};
  const std::string type = rope.String(TypeKey(rope), is_given || slides ? "default" : "proportional");
  if (type == "longrope") rope.Refuse(TypeKey(rope), "rote needs LongRoPE to serve all layers");
  if (config.IsActive(kPartKey, 1)) config.Refuse(kPartKey, "this family has it in rope_parameters");
  if (type != "proportional") {
    if (rope.IsActive(kPartKey, 1)) rope.Refuse(kPartKey, "this family rotates whole heads, unless it is proportional");
    return ScaledRope(config, rope, type, basis);
  }
  RopeSpec result = ScaledRope(config, rope, rope.Has("factor") ? "linear" : "default", basis);
  const auto turning = static_cast<int>(rope.Number(kPartKey, {0, 1}, is_given ? 1 : 0.25) * head_dim / 2);
  std::fill(result.frequencies.begin() + turning, result.frequencies.end(), 0.0F);
  return result;
}

void ReadRopeAxes(const Config& config, std::vector<int> default_sections, RopeSpec& spec) {
  const Config rope = RopeObject(config);
  const std::vector<int> sections =
      rope.Has("mrope_section") ? rope.Ints("mrope_section", {0, 1 << 10}) : std::move(default_sections);
  if (sections.size() != 3) rope.Refuse("mrope_section", "expected three numbers");
  if (spec.short_length > 0) rope.Refuse(TypeKey(rope), "rote has no LongRoPE for this family");
  for (int pair = 0; pair < std::ssize(spec.frequencies); ++pair) {
    spec.axes.push_back(pair < 3 * sections[pair % 3] ? pair % 3 : 0);
  }
}

}  // namespace rote
