#ifndef ROTE_KERNELS_DELTA_NET_H_
#define ROTE_KERNELS_DELTA_NET_H_

#include <cstdint>
#include <span>

#include "kernels/step.h"

// A Gated DeltaNet layer remembers a sequence as a matrix S [key_dim, value_dim] for each value head, and the last
// inputs of a short convolution. Each token does
//
//   q, k, v = silu(causal convolution of its projections), with q and k of unit length and q over sqrt(key_dim)
//   S = decay · S;  S += k (strength · (v - Sᵀk))ᵀ;  output = RMSNorm(Sᵀq) · silu(z)
namespace rote {

inline constexpr int kConvolutionTaps = 4;
inline constexpr int kConvolutionHistory = kConvolutionTaps - 1;
// A prompt's runs come before any of generated tokens, and start at multiples of this. A back end may take that many
// tokens at once.
inline constexpr int kDeltaChunk = kPageTokens;

struct DeltaShape {
  static constexpr int kMostDeferredUpdates = 3;
  static constexpr int kStateColumnMultiple = 64;
  static constexpr int kLargestHeadOnGpu = 128;

  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_dim = 0;
  int value_dim = 0;
  bool cycles_key_heads = false;  // Value heads take the key heads in turn, and not in runs.

  bool operator==(const DeltaShape&) const = default;

  [[nodiscard]] ROTE_HOST_DEVICE int KeyHeadOf(int value_head) const {
    return cycles_key_heads ? value_head % key_heads : value_head / (value_heads / key_heads);
  }
  [[nodiscard]] ROTE_HOST_DEVICE int FirstValueHeadOf(int key_head) const {
    return cycles_key_heads ? key_head : key_head * (value_heads / key_heads);
  }
  [[nodiscard]] ROTE_HOST_DEVICE int key_width() const { return key_heads * key_dim; }
  [[nodiscard]] ROTE_HOST_DEVICE int value_width() const { return value_heads * value_dim; }
  // Of the convolution: all q, all k, all v.
  [[nodiscard]] ROTE_HOST_DEVICE int channels() const { return 2 * key_width() + value_width(); }
  [[nodiscard]] ROTE_HOST_DEVICE int state_columns() const { return RoundUp(value_dim, kStateColumnMultiple); }
  [[nodiscard]] ROTE_HOST_DEVICE int64_t head_floats() const { return int64_t{key_dim} * state_columns(); }
  // Those of one value head's q, k and v.
  [[nodiscard]] ROTE_HOST_DEVICE int history_channels() const { return 2 * key_dim + value_dim; }
  [[nodiscard]] ROTE_HOST_DEVICE int history_floats() const {
    return RoundUp(kConvolutionHistory * history_channels(), kStateColumnMultiple);
  }
  // Of one token's update to S: the change, the key and the decay.
  [[nodiscard]] ROTE_HOST_DEVICE int update_floats() const { return RoundUp(state_columns() + key_dim + 1, 4); }
  [[nodiscard]] ROTE_HOST_DEVICE int64_t floats_per_head() const {
    return head_floats() + history_floats() + RoundUp(kMostDeferredUpdates * update_floats() + 1, kStateColumnMultiple);
  }
  // What one sequence keeps, arranged as the back end likes.
  [[nodiscard]] ROTE_HOST_DEVICE int64_t state_floats() const { return value_heads * floats_per_head(); }
};

// One layer's states, and what a step does with them.
struct LayerStates {
  float* first = nullptr;                             // Its state in slot 0.
  int64_t slot_floats = 0;                            // From one slot to the next.
  std::span<const StateRun> runs;                     // In the back end's memory.
  std::span<const RowRange> host_prompt_chunks = {};  // The rows of the last runs. The others have generated tokens.

  [[nodiscard]] ROTE_HOST_DEVICE int generated_runs() const {
    return static_cast<int>(runs.size() - host_prompt_chunks.size());
  }
  [[nodiscard]] ROTE_HOST_DEVICE float* at(int32_t slot) const { return first + slot * slot_floats; }
};

}  // namespace rote

#endif  // ROTE_KERNELS_DELTA_NET_H_
