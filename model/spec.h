#ifndef ROTE_MODEL_SPEC_H_
#define ROTE_MODEL_SPEC_H_

#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace rote {

struct RopeSpec {
  // One for each rotated pair, with any scaling applied. The angle is position · frequency.
  std::vector<float> frequencies;
  float magnitude = 1;  // Multiplies cos and sin.
  // LongRoPE: a sequence of at most `short_length` tokens has these frequencies instead, at all of its positions.
  std::vector<float> short_frequencies;
  int short_length = 0;
};

// TokenRow::rope_offset for every token of a sequence of this length.
constexpr int RopeOffset(int length, int short_length) { return length > short_length ? short_length : 0; }

struct LayerSpec {
  int window = 0;               // 0: none.
  std::optional<int> rope = 0;  // An index into ModelSpec::ropes, unless the layer has no rotation.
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
};

// All that the layer loop needs to know of a model. A family is a function from a config to this.
struct ModelSpec {
  std::string family;  // The config's model_type.
  int vocab = 0;
  int hidden = 0;
  int ffn = 0;
  int layers = 0;
  HeadShape heads;
  int context = 0;
  float norm_epsilon = 0;
  float attention_scale = 0;
  float embedding_scale = 1;
  float attention_soft_cap = 0;  // 0: none.
  float logit_soft_cap = 0;
  Activation activation = Activation::kSilu;
  bool head_norms = false;  // On each query and key head.
  bool post_norms = false;  // On what attention and the MLP add to the residual.
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  std::vector<RopeSpec> ropes;         // All rotate as many pairs. Only a lone one may be LongRoPE.
  std::vector<LayerSpec> layer_specs;  // [layers]

  // How the files store the weights.
  TensorNames names;
  bool fused_qkv = false;
  bool fused_gate_up = false;
  bool norm_adds_one = false;          // A norm's scale is 1 + its stored weight.
  bool rope_pairs_neighbours = false;  // Rows 2i and 2i + 1 of a query or key head rotate together.
};

}  // namespace rote

#endif  // ROTE_MODEL_SPEC_H_
