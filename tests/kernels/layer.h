#ifndef ROTE_TESTS_KERNELS_LAYER_H_
#define ROTE_TESTS_KERNELS_LAYER_H_

#include <memory>
#include <string>
#include <vector>

#include "tests/kernels/harness.h"

namespace rote::test {

struct LayerShape {
  int hidden = 0;
  int ffn = 0;
  int vocab = 0;
  HeadShape heads;
  bool has_biases = false;
};

// Random weights on the host and in a back end.
class RandomLinear {
 public:
  RandomLinear(Backend& backend, DType type, const std::vector<int>& part_rows, int inputs, bool has_bias, int seed);

  [[nodiscard]] Linear linear() const { return {weight_.get(), device_bias_.data<float>()}; }
  [[nodiscard]] const Table& weights() const { return weights_; }
  [[nodiscard]] const std::vector<float>& bias() const { return bias_; }

  // The product with an input whose elements have a relative error of up to `input_roundoff`.
  [[nodiscard]] std::vector<Expected> Reference(std::span<const double> input, double input_roundoff) const;

 private:
  Table weights_;
  std::vector<float> bias_;
  std::vector<std::vector<std::byte>> stored_parts_;
  std::unique_ptr<Weight> weight_;
  Buffer device_bias_;
};

// A decoder of one layer, with random weights. It reserves the back end's workspaces.
struct Layer {
  static constexpr int kMaxRows = 150;
  static constexpr int kPositions = 400;
  static constexpr float kEpsilon = 0.01F;  // Large enough that leaving it out shows.

  Layer(Backend& on, const LayerShape& sizes, DType weight_type);

  [[nodiscard]] NormWeights norm() const { return {device_norm_scale.data<float>(), kEpsilon}; }
  [[nodiscard]] RopeTable rope() const { return {device_cos_sin.data<float>()}; }

  [[nodiscard]] Table Logits(Residual& residual, const std::vector<int32_t>& picked_rows) const;

  // The logits of a prompt step, and then of generated steps whose rows change under one shape key. Each step's ops run
  // back to back, as in a model.
  [[nodiscard]] std::vector<Table> Decode(bool replay) const;

  Backend& backend;
  LayerShape shape;
  DType activations;
  std::string name;
  RandomLinear qkv;
  RandomLinear attention_output;
  RandomLinear gate_up;
  RandomLinear down;
  RandomLinear head;  // Also the embedding table.
  Table norm_scale;   // [1, hidden]
  Table cos_sin;      // [kPositions, head_dim]
  Buffer device_norm_scale;
  Buffer device_cos_sin;
};

}  // namespace rote::test

#endif  // ROTE_TESTS_KERNELS_LAYER_H_
