#ifndef ROTE_MODEL_SPEC_H_
#define ROTE_MODEL_SPEC_H_

#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace rote {

struct RopeSpec {
  int head_dim = 0;
  // One for each rotated pair, with any scaling applied. The angle is position · frequency.
  std::vector<float> frequencies;
  float magnitude = 1;  // Multiplies cos and sin.
  // LongRoPE: a sequence of at most `short_length` tokens has these frequencies instead, at all of its positions.
  std::vector<float> short_frequencies;
  int short_length = 0;
  // With images whose tokens lie on a grid: the part of a GridPosition that each frequency meets.
  std::vector<uint8_t> axes = {};
};

// TokenRow::rope_offset for every token of a sequence of this length.
constexpr int RopeOffset(int length, int short_length) { return length > short_length ? short_length : 0; }

struct AttentionSpec {
  HeadShape heads;
  AttentionSettings scores;
  std::optional<int> rope = 0;  // An index into ModelSpec::ropes, unless the layer has no rotation.
  bool head_norms = false;      // On each query and key head.
  bool value_norms = false;     // Likewise on each value head, with no weight.
  bool keys_as_values = false;  // One projection gives both.
  bool has_sinks = false;
  bool output_gate = false;  // Each head's rows in the query weight are followed by as many for its gate.
  bool qkv_bias = false;
  bool output_bias = false;
  int cache_group = 0;                  // An index into ModelSpec::cache_groups.
  std::optional<int> reads_layer = {};  // If set, it has no keys and values, and reads those of that earlier layer.
};

struct MlpSpec {
  int width = 0;
  Activation activation = Activation::kSilu;
  bool bias = false;  // Those of any experts and their router too.
};

struct LayerSpec {
  AttentionSpec attention;
  std::optional<DeltaShape> delta_net = {};  // In place of attention.
  MlpSpec mlp;
  std::optional<ExpertShape> experts = {};  // Then the MLP is the shared expert, or has no width.
  bool renormalises_experts = true;
  bool experts_beside_mlp = false;  // The MLP and the experts each have their own norms, and the router has one too.
  bool post_norms = false;          // On what attention and the MLP add to the residual.
  bool scales_output = false;       // In the end the residual is multiplied by a number.

  // Of the mixer's output.
  [[nodiscard]] int mixed_width() const { return delta_net ? delta_net->value_width() : attention.heads.query_width(); }
};

// The layers that keep the same tokens, and so share their page numbers.
struct CacheGroupSpec {
  int window = 0;                  // 0: they keep every token.
  int64_t elements_per_token = 0;  // Keys and values, over those layers.
};

// The names of a DeltaNet's tensors, as in TensorNames. GGUF files may join each of the first two pairs.
struct DeltaNames {
  std::string channels = "linear_attn.in_proj_qkv";
  std::string gate = "linear_attn.in_proj_z";
  std::string channels_and_gate = {};
  std::string strength = "linear_attn.in_proj_b";
  std::string step = "linear_attn.in_proj_a";
  std::string strength_and_step = {};
  std::string taps = "linear_attn.conv1d";
  std::string norm = "linear_attn.norm";
  std::string output = "linear_attn.out_proj";
  // Whole names:
  std::string decay_rates = "linear_attn.A_log";
  std::string step_bias = "linear_attn.dt_bias";
};

// Likewise. Each expert has its own tensors, under `each` and its index, or all are stacked in a few.
struct ExpertNames {
  std::string router = "mlp.gate";
  std::string shared_router = "mlp.shared_expert_gate";
  std::string shared_gate = "mlp.shared_expert.gate_proj";
  std::string shared_up = "mlp.shared_expert.up_proj";
  std::string shared_down = "mlp.shared_expert.down_proj";
  std::string each = "mlp.experts.";
  // The stacks, less `stack_suffix`:
  std::string gates = {};
  std::string ups = {};
  std::string gate_ups = "mlp.experts.gate_up_proj";
  std::string downs = "mlp.experts.down_proj";
  std::string stack_suffix = {};
  // Beside an MLP. The first two are whole names.
  std::string router_norm = "router.scale";
  std::string scales = "router.per_expert_scale";
  std::string norm = "pre_feedforward_layernorm_2";
  std::string post_norm = "post_feedforward_layernorm_2";
  std::string mlp_post_norm = "post_feedforward_layernorm_1";
};

// Of the inputs that each layer gets for itself. The first three are the model's, and the rest each layer's.
struct LayerInputNames {
  std::string table = "model.embed_tokens_per_layer";
  std::string projection = "model.per_layer_model_projection";
  std::string norm = "model.per_layer_projection_norm";
  std::string gate = "per_layer_input_gate";
  std::string output = "per_layer_projection";
  std::string post_norm = "post_per_layer_input_norm";
};

// Tensor names, less ".weight" or ".bias". A layer's are `layer_prefix`, its index, a dot and the name.
struct TensorNames {
  std::string embedding = "model.embed_tokens";
  std::string final_norm = "model.norm";
  std::string head = "lm_head";
  std::string layer_prefix = "model.layers.";
  std::string attention_norm = "input_layernorm";
  std::string query = "self_attn.q_proj";
  std::string key = "self_attn.k_proj";
  std::string value = "self_attn.v_proj";
  std::string qkv = "self_attn.qkv_proj";
  std::string query_norm = "self_attn.q_norm";
  std::string key_norm = "self_attn.k_norm";
  std::string attention_output = "self_attn.o_proj";
  std::string attention_post_norm = "post_attention_layernorm";
  std::string mlp_norm = "post_attention_layernorm";
  std::string gate = "mlp.gate_proj";
  std::string up = "mlp.up_proj";
  std::string gate_up = "mlp.gate_up_proj";
  std::string down = "mlp.down_proj";
  std::string mlp_post_norm = "post_feedforward_layernorm";
  std::string sinks = "self_attn.sinks";  // A whole name, as is the next.
  std::string output_scale = "layer_scalar";
  DeltaNames delta_net = {};
  ExpertNames experts = {};
  LayerInputNames layer_inputs = {};
};

// How answers mark their thinking.
enum class ThinkingStyle : uint8_t {
  kTags,            // <think>…</think> or the like, if the vocabulary has them.
  kThoughtChannel,  // <|channel>thought\n…<channel|>
  kChannels,        // <|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>final<|message|>
};

// All that the layer loop needs to know of a model. A family is a function from a config to this.
struct ModelSpec {
  std::string family;  // The config's model_type.
  int vocab = 0;
  int hidden = 0;
  int context = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float logit_scale = 1;
  float logit_soft_cap = 0;  // 0: none.
  bool tied_embeddings = false;
  std::vector<LayerSpec> layers;
  std::vector<RopeSpec> ropes;  // Only a lone one may be LongRoPE.
  std::vector<CacheGroupSpec> cache_groups;
  // If not 0, each token also has an input of this width for each layer, from a table and from its embedding. It gates
  // a third branch, after the MLP.
  int layer_input_width = 0;
  ThinkingStyle thinking = ThinkingStyle::kTags;
  int64_t state_floats = 0;  // Of one sequence, over the recurrent layers.

  // How the files store the weights.
  TensorNames names;
  bool fused_qkv = false;
  bool fused_gate_up = false;
  bool interleaves_experts = false;    // A stack's gate and up rows take turns, and unless quantised are its columns.
  bool norm_adds_one = false;          // A norm's scale is 1 + its stored weight.
  bool rope_pairs_neighbours = false;  // Rows 2i and 2i + 1 of a query or key head rotate together.
  bool stores_log_rates = true;        // A DeltaNet's decay rate is -exp(what is stored).
  int draft_layers = 0;                // Those of a draft head, which GGUF stores after the others.
};

}  // namespace rote

#endif  // ROTE_MODEL_SPEC_H_
