#ifndef ROTE_TESTS_KERNELS_RANDOM_LINEAR_H_
#define ROTE_TESTS_KERNELS_RANDOM_LINEAR_H_

#include <memory>
#include <vector>

#include "tests/kernels/harness.h"
#include "tests/kernels/random_matrix.h"

namespace rote::test {

struct StoredPart {
  int rows = 0;
  // If not 0, each head of this many rows has its two halves interleaved, and becomes two parts of the weight.
  int interleaved_head = 0;
};

// Random weights on the host and in a back end.
class RandomLinear {
 public:
  // The parts take `formats` in turn, and the first decides the type of the activations.
  RandomLinear(Backend& backend, const std::vector<Format>& formats, const std::vector<StoredPart>& parts, int inputs,
               bool has_bias, int seed, WeightUse use = {});

  [[nodiscard]] Linear linear() const { return {weight_.get(), device_bias_.data<float>()}; }
  [[nodiscard]] const std::vector<float>& bias() const { return bias_; }

  // The product with an input whose elements have a relative error of up to `input_roundoff`. If that is 0 and
  // the weights are FP8, the input must be exact in FP8 too.
  [[nodiscard]] std::vector<Expected> Reference(std::span<const double> input, double input_roundoff) const;
  // A row of the weights, as Embed may decode it.
  [[nodiscard]] std::vector<Expected> EmbedReference(int row, float scale) const;

 private:
  void Describe(HostMatrix part, int first_row);
  [[nodiscard]] double QuantisedTolerance(int output, std::span<const double> input) const;

  DType activations_;
  bool quantised_ = false;
  bool may_take_fp8_ = false;
  std::vector<int32_t> column_order_;
  Table weights_;  // In the stored order of columns.
  // Of each 16 quantised weights: what is added to the scaled codes, and how much a back end may add and take off
  // again.
  Table offsets_;
  Table shifts_;
  std::vector<float> bias_;
  std::unique_ptr<Weight> weight_;
  Buffer device_bias_;
};

}  // namespace rote::test

#endif  // ROTE_TESTS_KERNELS_RANDOM_LINEAR_H_
