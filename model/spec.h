#ifndef ROTE_MODEL_SPEC_H_
#define ROTE_MODEL_SPEC_H_

#include <string>
#include <vector>

#include "kernels/step.h"

namespace rote {

struct RopeSpec {
  std::vector<float> frequencies;  // [head_dim / 2], with any scaling applied. The angle is position · frequency.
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
  std::string attention_output = "self_attn.o_proj";
  std::string mlp_norm = "post_attention_layernorm";
  std::string gate = "mlp.gate_proj";
  std::string up = "mlp.up_proj";
  std::string down = "mlp.down_proj";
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
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  RopeSpec rope;
  TensorNames names;
};

}  // namespace rote

#endif  // ROTE_MODEL_SPEC_H_
