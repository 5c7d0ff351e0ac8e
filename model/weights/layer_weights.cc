#include "model/weights/layer_weights.h"

#include <cmath>

namespace rote {
namespace {

using Part = WeightStore::Part;
using Rows = WeightStore::Rows;

// The order of `count` query or key heads' rows in which the ops rotate them: i pairs with i + head_dim / 2, and what
// is not rotated ends each half. Scores are dot products, so any order will do that queries and keys share.
// Heads start `stride` rows apart.
std::vector<Rows> HeadOrder(const ModelSpec& spec, const AttentionSpec& attention, int count, int stride) {
  const int head_dim = attention.heads.head_dim;
  const int pairs = attention.rope ? static_cast<int>(spec.ropes[*attention.rope].frequencies.size()) : head_dim / 2;
  const int unrotated = head_dim / 2 - pairs;  // In each half.
  if (unrotated == 0 && !spec.rope_pairs_neighbours && stride == head_dim) return {{.count = count * head_dim}};
  std::vector<Rows> order;
  for (int head = 0; head < count * stride; head += stride) {
    for (const int half : {0, 1}) {
      order.push_back(spec.rope_pairs_neighbours ? Rows{head + half, pairs, 2} : Rows{head + half * pairs, pairs});
      if (unrotated > 0) order.push_back({head + 2 * pairs + half * unrotated, unrotated});
    }
  }
  return order;
}

class LayerLoader {
 public:
  LayerLoader(const ModelSpec& spec, int index, WeightStore& store)
      : spec_(spec),
        layer_(spec.layers[index]),
        names_(spec.names),
        prefix_(names_.layer_prefix + std::to_string(index) + "."),
        store_(store) {}

  LayerWeights Load() {
    LayerWeights weights;
    weights.mixer_norm = Norm(names_.attention_norm);
    layer_.delta_net ? LoadDeltaNet(*layer_.delta_net, weights) : LoadAttention(weights);
    if (layer_.post_norms) weights.mixer_post_norm = Norm(names_.attention_post_norm);
    weights.mlp_norm = Norm(names_.mlp_norm);
    if (layer_.experts) weights.experts = LoadExperts(*layer_.experts);
    if (!layer_.experts || layer_.experts_beside_mlp) weights.mlp = LoadMlp(names_.gate, names_.up, names_.down);
    if (layer_.experts_beside_mlp) {
      weights.beside = {Norm(names_.experts.norm), Norm(names_.experts.post_norm), Norm(names_.experts.mlp_post_norm)};
    }
    const int input_width = spec_.layer_input_width;
    if (layer_.post_norms) weights.mlp_joining = LoadJoining(names_.mlp_post_norm, /*is_last=*/input_width == 0);
    if (input_width == 0) return weights;
    const LayerInputNames& names = names_.layer_inputs;
    weights.input = {{store_.LoadAsStored({{prefix_ + names.gate, input_width}}, spec_.hidden)},
                     {store_.LoadAsStored({{prefix_ + names.output, spec_.hidden}}, input_width)}};
    weights.input_joining = LoadJoining(names.post_norm, /*is_last=*/true);
    return weights;
  }

 private:
  [[nodiscard]] bool Has(const std::string& name) const { return store_.checkpoint().Has(prefix_ + name); }
  NormWeights Norm(const std::string& name) { return LoadNorm(spec_, {prefix_ + name, spec_.hidden}, store_); }

  // The number that multiplies the layer's output goes into both terms of its last sum.
  Joining LoadJoining(const std::string& norm, bool is_last) {
    std::vector<float> scale;
    if (is_last && layer_.scales_output) scale = store_.ReadFloats(prefix_ + names_.output_scale, {1});
    const float factor = scale.empty() ? 1 : scale[0];
    return {LoadNorm(spec_, {prefix_ + norm, spec_.hidden}, store_, factor), factor};
  }

  [[nodiscard]] std::vector<Part> QkvParts() const {
    const AttentionSpec& attention = layer_.attention;
    const HeadShape& heads = attention.heads;
    if (spec_.fused_qkv) {
      std::vector<Rows> order = HeadOrder(spec_, attention, heads.heads + heads.kv_heads, heads.head_dim);
      order.push_back({heads.query_width() + heads.kv_width(), heads.kv_width()});
      return {{prefix_ + names_.qkv, heads.qkv_width(), order}};
    }
    const int stride = (attention.output_gate ? 2 : 1) * heads.head_dim;
    std::vector<Part> parts = {
        {prefix_ + names_.query, heads.heads * stride, HeadOrder(spec_, attention, heads.heads, stride)},
        {prefix_ + names_.key, heads.kv_width(), HeadOrder(spec_, attention, heads.kv_heads, heads.head_dim)},
        {prefix_ + (attention.keys_as_values ? names_.key : names_.value), heads.kv_width()}};
    if (attention.reads_layer) parts.resize(1);
    if (!attention.output_gate) return parts;
    Part& gates = parts.emplace_back(Part{prefix_ + names_.query, heads.heads * stride});
    for (int head = 0; head < heads.heads; ++head) {
      gates.order.push_back({head * stride + heads.head_dim, heads.head_dim});
    }
    return parts;
  }

  void LoadAttention(LayerWeights& weights) {
    const AttentionSpec& attention = layer_.attention;
    weights.qkv = store_.LoadLinear(QkvParts(), spec_.hidden, attention.qkv_bias,
                                    {.pair_distance = attention.heads.head_dim / 2});
    const int head_dim = attention.heads.head_dim;
    const std::vector<Rows> order = HeadOrder(spec_, attention, 1, head_dim);
    if (attention.head_norms) {
      weights.query_norm = LoadNorm(spec_, {prefix_ + names_.query_norm, head_dim, order}, store_);
    }
    if (attention.reads_layer) {
      for (const std::string& name : {names_.key, names_.value, names_.key_norm}) store_.PassOver(prefix_ + name + ".");
    } else if (attention.head_norms) {
      weights.key_norm = LoadNorm(spec_, {prefix_ + names_.key_norm, head_dim, order}, store_);
    }
    if (attention.value_norms) {
      weights.value_norm = {store_.KeepFloats(std::vector(head_dim, 1.0F)), spec_.norm_epsilon};
    }
    if (attention.has_sinks) weights.sinks = store_.LoadVector({{prefix_ + names_.sinks, attention.heads.heads}}, "");
    weights.mixer_output = store_.LoadLinear({{prefix_ + names_.attention_output, spec_.hidden}},
                                             attention.heads.query_width(), attention.output_bias);
  }

  void LoadDeltaNet(const DeltaShape& shape, LayerWeights& weights) {
    const DeltaNames& names = names_.delta_net;
    const auto pair = [&](const std::string& joined, const Part& first, const Part& second) -> std::vector<Part> {
      if (joined.empty() || !Has(joined + ".weight")) return {first, second};
      return {{prefix_ + joined, first.outputs + second.outputs}};
    };
    const int heads = shape.value_heads;
    const int channels = shape.channels();
    DeltaNet& net = weights.delta_net;
    net.shape = shape;
    net.projection = store_
                         .LoadLinear(pair(names.channels_and_gate, {prefix_ + names.channels, channels},
                                          {prefix_ + names.gate, shape.value_width()}),
                                     spec_.hidden)
                         .weight;
    net.rates = store_.LoadAsStored(
        pair(names.strength_and_step, {prefix_ + names.strength, heads}, {prefix_ + names.step, heads}), spec_.hidden);

    const std::vector<float> stored_taps =
        store_.ReadFloats(prefix_ + names.taps + ".weight", {channels, 1, kConvolutionTaps});
    std::vector<float> taps(stored_taps.size());
    for (size_t i = 0; i < taps.size(); ++i) {
      taps[i % kConvolutionTaps * channels + i / kConvolutionTaps] = stored_taps[i];
    }
    net.taps = store_.KeepFloats(taps);

    std::vector<float> rates = store_.ReadFloats(prefix_ + names.decay_rates, {heads});
    for (float& rate : rates) rate = spec_.stores_log_rates ? -std::exp(rate) : rate;
    net.decay_rates = store_.KeepFloats(rates);
    net.step_bias = store_.LoadVector({{prefix_ + names.step_bias, heads}}, "");
    // Unlike the family's other norms, it never adds one.
    net.norm = {.scale = store_.LoadVector({{prefix_ + names.norm, shape.value_dim}}), .epsilon = spec_.norm_epsilon};
    weights.mixer_output = store_.LoadLinear({{prefix_ + names.output, spec_.hidden}}, shape.value_width());
  }

  Mlp LoadMlp(const std::string& gate, const std::string& up, const std::string& down) {
    const auto [width, activation, has_bias] = layer_.mlp;
    std::vector<Part> gate_up = {{prefix_ + gate, width}, {prefix_ + up, width}};
    if (spec_.fused_gate_up) gate_up = {{prefix_ + names_.gate_up, 2 * width}};
    return {store_.LoadLinear(gate_up, spec_.hidden, has_bias, {.pair_distance = width}),
            store_.LoadLinear({{prefix_ + down, spec_.hidden}}, width, has_bias)};
  }

  Mlp LoadRoutedExperts(const ExpertShape& shape) {
    const ExpertNames& names = names_.experts;
    const auto has_stack = [&](const std::string& stack) { return Has(stack + names.stack_suffix); };
    const bool are_apart = !names.each.empty() && !has_stack(names.downs);
    const auto part = [&](int expert, const char* own_name, const std::string& stack, int rows) -> Part {
      if (are_apart) return {prefix_ + names.each + std::to_string(expert) + own_name, rows};
      return {.name = prefix_ + stack,
              .outputs = rows,
              .suffix = names.stack_suffix,
              .matrix = expert,
              .matrices = shape.count,
              .is_transposed = spec_.interleaves_experts && !Has(stack + "_blocks")};
    };
    std::vector<Part> gate_up;
    std::vector<Part> down;
    for (int expert = 0; expert < shape.count; ++expert) {
      if (!are_apart && (names.gates.empty() || has_stack(names.gate_ups))) {
        gate_up.push_back(part(expert, "", names.gate_ups, 2 * shape.width));
        if (spec_.interleaves_experts) gate_up.back().order = {{0, shape.width, 2}, {1, shape.width, 2}};
      } else {
        gate_up.push_back(part(expert, ".gate_proj", names.gates, shape.width));
        gate_up.push_back(part(expert, ".up_proj", names.ups, shape.width));
      }
      down.push_back(part(expert, ".down_proj", names.downs, spec_.hidden));
    }
    const WeightUse use = {.experts = shape.count, .chosen = shape.chosen};
    WeightUse paired = use;
    paired.pair_distance = shape.width;
    return {store_.LoadLinear(gate_up, spec_.hidden, layer_.mlp.bias, paired),
            store_.LoadLinear(down, shape.width, layer_.mlp.bias, use)};
  }

  Experts LoadExperts(const ExpertShape& shape) {
    const ExpertNames& names = names_.experts;
    Experts experts = {
        .shape = shape, .renormalises = layer_.renormalises_experts, .activation = layer_.mlp.activation};
    std::vector<Part> router = {{prefix_ + names.router, shape.count}};
    if (layer_.experts_beside_mlp) {
      const auto factor = static_cast<float>(1 / std::sqrt(spec_.hidden));
      experts.router_norm = {store_.LoadVector({{prefix_ + names.router_norm, spec_.hidden}}, "", 0, factor),
                             spec_.norm_epsilon};
      experts.scales = store_.LoadVector({{prefix_ + names.scales, shape.count}}, "");
    } else if (layer_.mlp.width > 0) {
      router.push_back({prefix_ + names.shared_router, 1});
      experts.shared = LoadMlp(names.shared_gate, names.shared_up, names.shared_down);
    }
    experts.router = {store_.LoadAsStored(router, spec_.hidden),
                      layer_.mlp.bias ? store_.LoadVector(router, ".bias") : nullptr};
    experts.routed = LoadRoutedExperts(shape);
    return experts;
  }

  const ModelSpec& spec_;
  const LayerSpec& layer_;
  const TensorNames& names_;
  std::string prefix_;
  WeightStore& store_;
};

}  // namespace

LayerWeights LoadLayerWeights(const ModelSpec& spec, int index, WeightStore& store) {
  return LayerLoader(spec, index, store).Load();
}

NormWeights LoadNorm(const ModelSpec& spec, const WeightStore::Part& part, WeightStore& store, float factor) {
  return {.scale = store.LoadVector({part}, ".weight", spec.norm_adds_one ? 1 : 0, factor),
          .epsilon = spec.norm_epsilon};
}

}  // namespace rote
