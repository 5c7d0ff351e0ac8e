#ifndef ROTE_KERNELS_CUDA_DELTA_NET_DELTA_CALL_CUH_
#define ROTE_KERNELS_CUDA_DELTA_NET_DELTA_CALL_CUH_

#include "kernels/cuda/ops/gated_activation.cuh"
#include "kernels/cuda/runtime/primitives.cuh"
#include "kernels/cuda/runtime/stream.cuh"

// What the DeltaNet kernels share. They work on heads of kDeltaHead, and pad smaller ones with zeros.
//
// A value head's part of a state is its matrix [key_dim, state_columns], and then the convolution's last inputs for its
// q, k and v, [kConvolutionHistory, history_channels]. Heads that share q and k each keep them, so that no block reads
// what another writes. Last come the updates that the matrix still lacks, and their count.
namespace rote::cuda {

inline constexpr int kDeltaHead = DeltaShape::kLargestHeadOnGpu;

struct DeltaCall {
  DeltaNet net;
  LayerStates states;
  const void* projected;  // [rows, channels and z], in the output's type.
  const float* rates;     // [rows, b and a]
  Matrix output;

  __device__ const DeltaShape& shape() const { return net.shape; }

  // Null for a sequence that starts here.
  __device__ float* HeadState(int32_t slot, int head) const {
    return slot == StateSlots::kNone ? nullptr : states.at(slot) + head * shape().floats_per_head();
  }

  __device__ float* DeferredUpdate(float* head_state, int index) const {
    return head_state + shape().head_floats() + shape().history_floats() + index * shape().update_floats();
  }
  __device__ int& DeferredCount(float* head_state) const {
    return *reinterpret_cast<int*>(DeferredUpdate(head_state, DeltaShape::kMostDeferredUpdates));
  }

  // Of a value head: index 0 is its q, 1 its k and 2 its v.
  struct Part {
    int first_channel;
    int width;
    int history_start;  // In the head's state.
  };
  __device__ Part PartOf(int head, int index) const {
    const DeltaShape& of = shape();
    const int history_start = static_cast<int>(of.head_floats()) + index * of.key_dim;
    if (index == 2) return {2 * of.key_width() + head * of.value_dim, of.value_dim, history_start};
    return {index * of.key_width() + of.KeyHeadOf(head) * of.key_dim, of.key_dim, history_start};
  }

  template <typename T>
  __device__ float Projected(int row, int channel) const {
    const int64_t width = shape().channels() + shape().value_width();
    return static_cast<float>(static_cast<const T*>(projected)[row * width + channel]);
  }

  // The strength, and the logarithm of the decay.
  __device__ float2 Rates(int row, int head) const {
    const float* of_row = rates + row * 2 * shape().value_heads;
    const float step = of_row[shape().value_heads + head] + net.step_bias[head];
    const float softplus = fmaxf(step, 0) + log1pf(expf(-fabsf(step)));
    return {1 / (1 + expf(-of_row[head])), net.decay_rates[head] * softplus};
  }

  // What brings q or k, whose squares add up to this, to its length.
  __device__ float UnitFactor(float squares, bool is_query) const {
    return rsqrtf((squares + 1e-6F) * (is_query ? static_cast<float>(shape().key_dim) : 1));
  }
};

// One channel's convolution.
struct Convolver {
  float taps[kConvolutionTaps] = {};
  float history[kConvolutionHistory] = {};

  __device__ void LoadTaps(const DeltaCall& call, int channel) {
#pragma unroll
    for (int i = 0; i < kConvolutionTaps; ++i) taps[i] = call.net.taps[i * call.shape().channels() + channel];
  }
  __device__ void LoadHistory(const DeltaCall& call, const float* state, int start) {
#pragma unroll
    for (int i = 0; i < kConvolutionHistory; ++i) {
      history[i] = state != nullptr ? state[start + i * call.shape().history_channels()] : 0;
    }
  }
  __device__ void StoreHistory(const DeltaCall& call, float* state, int start) const {
#pragma unroll
    for (int i = 0; i < kConvolutionHistory; ++i) state[start + i * call.shape().history_channels()] = history[i];
  }

  __device__ void Remember(float input) {
#pragma unroll
    for (int i = 0; i < kConvolutionHistory; ++i) history[i] = i + 1 < kConvolutionHistory ? history[i + 1] : input;
  }
  __device__ float Next(float input) {
    float sum = taps[kConvolutionHistory] * input;
#pragma unroll
    for (int i = 0; i < kConvolutionHistory; ++i) sum = fmaf(taps[i], history[i], sum);
    Remember(input);
    return Activate(Activation::kSilu, sum);
  }
};

// One warp's last step for a head. Lane i has columns 4i to 4i + 3.
template <typename T>
class GatedHeadNorm {
 public:
  __device__ GatedHeadNorm(const DeltaCall& call, int row, int head)
      : call_(call), output_(static_cast<T*>(call.output.data) + int64_t{row} * call.output.cols + head * width()) {
#pragma unroll
    for (int i = 0, column = 4 * Lane(); i < 4; ++i, ++column) {
      const int channel = call.shape().channels() + head * width() + column;
      gates_[i] = column < width() ? call.Projected<T>(row, channel) : 0;
      scales_[i] = column < width() ? call.net.norm.scale[column] : 0;
    }
  }

  __device__ void Store(const Pack<float, 4>& values) const {
    float squares = 0;
#pragma unroll
    for (const float value : values.at) squares = fmaf(value, value, squares);
    const float factor = rsqrtf(WarpReduce(squares, Sum{}) / static_cast<float>(width()) + call_.net.norm.epsilon);
#pragma unroll
    for (int i = 0, column = 4 * Lane(); i < 4; ++i, ++column) {
      const float gated = values.at[i] * factor * scales_[i] * Activate(Activation::kSilu, gates_[i]);
      if (column < width()) output_[column] = static_cast<T>(gated);
    }
  }

 private:
  __device__ int width() const { return call_.shape().value_dim; }

  const DeltaCall& call_;
  T* output_;
  float gates_[4];
  float scales_[4];
};

// Token by token in float32, for the first `runs` runs.
void RecurPlainly(Stream& stream, const DeltaCall& call, int runs);

// On tensor cores, for the prompts' runs of a 16-bit model. The workspace has ChunkedRowBytes for each row.
void RecurInChunks(Stream& stream, const DeltaCall& call, std::byte* workspace);
size_t ChunkedRowBytes(const DeltaShape& shape);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_DELTA_NET_DELTA_CALL_CUH_
