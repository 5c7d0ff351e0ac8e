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
};

// TokenRow::rope_offset for every token of a sequence of this length.
constexpr int RopeOffset(int length, int short_length) { return length > short_length ? short_length : 0; }

struct AttentionSpec {
  HeadShape heads;
  AttentionSettings scores;
  std::optional<int> rope = 0;  // An index into ModelSpec::ropes, unless the layer has no rotation.
  bool head_norms = false;      // On each query and key head.
  bool qkv_bias = false;
  bool output_bias = false;
  int cache_group = 0;  // An index into ModelSpec::cache_groups.
};

struct MlpSpec {
  int width = 0;
  Activation activation = Activation::kSilu;
  bool bias = false;
};

struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;
  bool post_norms = false;  // On what attention and the MLP add to the residual.
};

// The layers that keep the same tokens, and so share their page numbers.
struct CacheGroupSpec {
  int window = 0;                  // 0: they keep every token.
  int64_t elements_per_token = 0;  // Keys and values, over those layers.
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
  int context = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float logit_scale = 1;
  float logit_soft_cap = 0;  // 0: none.
  bool tied_embeddings = false;
  std::vector<LayerSpec> layers;
  std::vector<RopeSpec> ropes;  // Only a lone one may be LongRoPE.
  std::vector<CacheGroupSpec> cache_groups;

  // How the files store the weights.
  TensorNames names;
  bool fused_qkv = false;
  bool fused_gate_up = false;
  bool norm_adds_one = false;          // A norm's scale is 1 + its stored weight.
  bool rope_pairs_neighbours = false;  // Rows 2i and 2i + 1 of a query or key head rotate together.
};

}  // namespace rote

#endif  // ROTE_MODEL_SPEC_H_
