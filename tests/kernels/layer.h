#ifndef ROTE_TESTS_KERNELS_LAYER_H_
#define ROTE_TESTS_KERNELS_LAYER_H_

#include <memory>
#include <string>
#include <vector>

#include "tests/kernels/harness.h"
#include "tests/kernels/random_linear.h"

namespace rote::test {

struct LayerShape {
  int hidden = 0;
  int ffn = 0;
  int vocab = 0;
  HeadShape heads;
  bool has_biases = false;
  bool interleaves_heads = false;  // Queries and keys are stored as GGUF has them.
  bool has_head_norms = false;
  bool has_post_norms = false;
  bool has_layer_norms = false;  // In place of the RMSNorms before projections.
  bool rotates = true;
  bool has_up = true;
  Activation activation = Activation::kSilu;
  float logit_cap = 0;
};

// A norm's random weights on the host and in a back end.
class RandomNorm {
 public:
  RandomNorm(Backend& backend, int width, bool has_shift, int seed);

  [[nodiscard]] NormWeights weights() const {
    return {device_scale_.data<float>(), kEpsilon, device_shift_.data<float>()};
  }
  [[nodiscard]] std::vector<double> Reference(std::span<const float> input) const;
  // In place, for an input that has errors of its own.
  void Apply(std::span<Expected> values) const;

 private:
  static constexpr float kEpsilon = 0.01F;  // Large enough that leaving it out shows.

  std::vector<float> scale_;
  std::vector<float> shift_;
  Buffer device_scale_;
  Buffer device_shift_;
};

struct DecodeOptions {
  bool replays = false;
  bool prompts_only = false;
  int first_page = 0;  // The cache's pages below it are never touched.
};

// A decoder of one layer, with random weights. It reserves the back end's workspaces.
struct Layer {
  static constexpr int kMaxRows = 150;
  static constexpr int kPositions = 400;

  // The parts of each weight take the formats in turn.
  Layer(Backend& on, const LayerShape& sizes, const std::vector<Format>& stored_as);

  [[nodiscard]] WorkLimits limits() const;

  // The ops, as this layer calls them.
  void Qkv(Residual& residual, const StepView& step, const PagedKv& kv, Matrix queries) const;
  void Add(Matrix input, const RandomLinear& linear, Residual& residual) const;
  void Gate(Residual& residual, Matrix output) const;
  [[nodiscard]] Table Logits(Residual& residual, const std::vector<int32_t>& picked_rows) const;

  // What they must give for one row. That of Qkv is its queries, keys and values, and that of Add is for `down`.
  [[nodiscard]] std::vector<Expected> QkvReference(std::span<const float> residual, int rope_row) const;
  [[nodiscard]] std::vector<Expected> AddReference(std::span<const float> input, std::span<const float> residual) const;
  [[nodiscard]] std::vector<Expected> GateReference(std::span<const float> residual) const;
  [[nodiscard]] std::vector<Expected> LogitsReference(std::span<const float> residual) const;

  // The logits of a prompt step, and then of generated steps whose rows change under one shape key. Each step's ops run
  // back to back, as in a model.
  [[nodiscard]] std::vector<Table> Decode(DecodeOptions options = {}) const;

  Backend& backend;
  LayerShape shape;
  std::vector<Format> formats;
  DType activations;
  bool quantised;
  std::string name;
  RandomLinear qkv;
  RandomLinear attention_output;
  RandomLinear gate_up;
  RandomLinear down;
  RandomLinear head;  // Also the embedding table.
  RandomNorm norm;
  RandomNorm post_norm;
  RandomNorm query_norm;
  RandomNorm key_norm;
  Table cos_sin;  // [kPositions, head_dim]
  Buffer device_cos_sin;
};

void ExpectSameSteps(std::string_view what, const std::vector<Table>& actual, const std::vector<Table>& expected);

}  // namespace rote::test

#endif  // ROTE_TESTS_KERNELS_LAYER_H_
