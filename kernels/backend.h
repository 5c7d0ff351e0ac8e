#ifndef ROTE_KERNELS_BACKEND_H_
#define ROTE_KERNELS_BACKEND_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/buffer_pool.h"
#include "kernels/conv_shape.h"
#include "kernels/delta_net.h"
#include "kernels/sampling.h"
#include "kernels/step.h"
#include "kernels/tensor.h"

namespace rote {

// Matrices that ops read or write must have memory for their rows rounded up to a multiple of this, so that a back end
// can multiply whole tiles. The extra rows' contents are unspecified.
inline constexpr int kRowTile = 128;

// A matrix [outputs, inputs], packed as the back end that made it likes. Each back end has one subclass.
struct Weight {
  virtual ~Weight() = default;
  int outputs = 0;
  int inputs = 0;
};

// What the ops will do with a weight, so that a back end can arrange it for them.
struct WeightUse {
  bool is_table = false;       // It may be given to Embed, as well as to products.
  bool stays_on_host = false;  // A table that only Embed reads, and so need not take a device's memory.
  // If not 0, outputs this far apart are used together: the halves of a rotated head, or a gate and its up.
  int pair_distance = 0;
  // If not 0, it is that many experts' matrices in turn, and a token meets `chosen` of them.
  int experts = 0;
  int chosen = 0;
};

// y = x Wᵀ + bias
struct Linear {
  const Weight* weight = nullptr;
  const float* bias = nullptr;  // [outputs], or null.
};

// RMSNorm: y = x · rsqrt(mean(x²) + epsilon) · scale. With a shift it is LayerNorm: the mean is taken off x first, and
// the shift is added last.
struct NormWeights {
  const float* scale = nullptr;  // [width]. Null for no norm, which leaves x as it is.
  float epsilon = 0;
  const float* shift = nullptr;  // [width], or null.
};

enum class Activation : uint8_t {
  kSilu,
  kGeluTanh,
  kGeluErf,      // Only where there is no up.
  kClampedSilu,  // g · sigmoid(kClampedSlope · g) · (u + 1), with gate g at most kClampLimit and up u within it.
};
inline constexpr float kClampLimit = 7;
inline constexpr float kClampedSlope = 1.702F;

struct Gating {
  Activation activation = Activation::kSilu;
  const float* ups = nullptr;  // If not null, each row's ups, for a weight that has none.
  int up_stride = 0;           // From one row's to the next.
};

// How a branch's output y joins a sum: sum = kept · sum + norm(y). With `kept` 0 the sum is not read.
struct Joining {
  NormWeights norm;
  float kept = 1;

  [[nodiscard]] bool only_adds() const { return norm.scale == nullptr && kept == 1; }
};

// The residual stream. LinearAdd may leave its product in `addend` for the next op's norm to add as it reads.
struct Residual {
  Matrix stream;                       // [rows, hidden], float32
  const float* addend = nullptr;       // [rows, hidden] in the back end's workspace, or null.
  const float* addend_bias = nullptr;  // [hidden], or null.
  int generated_rows = 0;              // As in StepView: a weight may meet these in another arithmetic than the rest.
};

// What is done to each query and key head: an optional RMSNorm over the head (both or neither), then an optional
// rotation, in which element i pairs with i + head_dim / 2 and (a, b) becomes (a cos - b sin, a sin + b cos).
struct HeadTransform {
  const float* cos_sin = nullptr;  // [positions, head_dim / 2, 2], or null.
  NormWeights query_norm;
  NormWeights key_norm;
  NormWeights value_norm;  // Only beside the other two.
};

struct AttentionSettings {
  float scale = 1;               // Applied to the scores.
  int window = 0;                // 0: none.
  float soft_cap = 0;            // If not 0, a scaled score s becomes soft_cap · tanh(s / soft_cap).
  const float* sinks = nullptr;  // [heads], or null. One more score in each head's softmax, unscaled and with no value.
};

struct DeltaNet {
  DeltaShape shape;
  const Weight* projection = nullptr;  // To the convolution's channels, and then z.
  const Weight* rates = nullptr;       // To b, and then a, for each value head. The strength is sigmoid(b).
  const float* taps = nullptr;         // [kConvolutionTaps, channels], the oldest token's first.
  const float* decay_rates = nullptr;  // [value heads]. The decay is exp(rate · softplus(a + step bias)).
  const float* step_bias = nullptr;    // [value heads]
  NormWeights norm;                    // Of each value head.
};

struct Mlp {
  Linear gate_up;
  Linear down;
};

struct ExpertShape {
  static constexpr int kRowMultiple = 16;  // Of an expert's matrices, so that no tile holds rows of two experts.
  static constexpr int kMostOnGpu = 512;
  static constexpr int kMostChosenOnGpu = 32;

  int count = 0;
  int chosen = 0;  // By each token.
  int width = 0;

  bool operator==(const ExpertShape&) const = default;
};

// A token chooses the experts with the highest softmax of the router's outputs, the lowest of any that tie.
struct Experts {
  ExpertShape shape;
  bool renormalises = false;  // The chosen experts' weights are scaled to add up to 1.
  Activation activation = Activation::kSilu;
  Linear router;                  // With a shared expert it has one more output, whose sigmoid is that one's weight.
  NormWeights router_norm;        // If there is one, the router meets it in place of the experts' own.
  const float* scales = nullptr;  // [count], or null. Each multiplies its expert's weight.
  Mlp routed;                     // Each expert's matrix in turn, and likewise any biases.
  Mlp shared;                     // Null if there is none. It has no biases, and nor has the router beside it.
};

// A weighted sum of a table's rows.
struct RowBlend {
  static constexpr int kTerms = 4;

  struct Term {
    int32_t row = 0;
    float weight = 0;
  };
  Term terms[kTerms];  // NOLINT(modernize-avoid-c-arrays): kernels read it.
};

struct Convolution {
  ConvShape shape;
  DType dtype = DType::kF32;    // Of the input and the output. The filters were prepared for ActivationType(dtype).
  const void* input = nullptr;  // [images, channels, height, width]
  Linear filters;               // [filters, channels · kernel height · kernel width], not quantised.
  // [images, filters, height, width]; or with `adds_to_rows` a float32 [pixels, filters], which is added to.
  void* output = nullptr;
  bool adds_to_rows = false;
  void* workspace = nullptr;  // Of Backend::Conv2dWorkspaceBytes.
};

// The largest work that one kind of layer will give the ops.
struct WorkLimits {
  DType activations = DType::kF32;  // From Backend::ActivationType.
  int rows = 0;                     // In a step.
  int generated_rows = 0;           // In a step.
  int sampled_rows = 0;             // In the output of one NormProject, or in one Sample.
  int hidden = 0;
  int ffn = 0;
  int vocab = 0;
  HeadShape heads;
  bool gates_heads = false;
  DeltaShape delta_net = {};       // Zeros if it has none.
  ExpertShape experts = {};        // Likewise. With experts, `ffn` is the shared one's width.
  bool quantised = false;          // Whether any weight is.
  bool general_attention = false;  // Takes the general attention path even where a fused kernel exists.

  bool operator==(const WorkLimits&) const = default;

  // The most outputs of a mixer's or an MLP's first product, and the most inputs of any product, for one token.
  [[nodiscard]] int widest_projection() const {
    return std::max({heads.qkv_width() + (gates_heads ? heads.query_width() : 0), 2 * ffn,
                     delta_net.channels() + delta_net.value_width()});
  }
  [[nodiscard]] int widest_input() const {
    return std::max(
        {hidden, ffn, heads.query_width(), delta_net.value_width(), experts.chosen * std::max(hidden, experts.width)});
  }
};

struct DeviceInfo {
  std::string kind;  // "cpu" or "cuda"
  std::string name;  // What fixes the rounding: the card, or the CPU's vector instructions.
  size_t total_bytes = 0;
  size_t free_bytes = 0;
  bool queues_work = false;  // Ops run beside the host, so it pays to plan a step ahead and to replay recordings.
};

// The ops that the layer loop is written in, cut where a back end can fuse. Pointers and matrices are in the back end's
// memory unless their name says host. Ops run in the order of their calls, perhaps after the call returns, and never
// allocate or wait. Each row's result has the same bits whatever other rows are in the step.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual DeviceInfo Info() const = 0;
  virtual BufferPool& pool() = 0;

  // The type of queries, KV, attention output and gated activations for a model whose layers are stored as `weights`.
  [[nodiscard]] virtual DType ActivationType(DType weights) const = 0;

  // Stacks the rows of `parts`, which have one width and one column order but maybe not one type, into one weight for a
  // model with these activations. Memory that a part does not own must outlive the weight.
  virtual std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType activations,
                                                WeightUse use) = 0;

  // Takes workspaces from the pool that serve each of `stacks`; an encoder's has no generated rows. Call it before the
  // first op; a later call replaces them.
  virtual void Reserve(std::span<const WorkLimits> stacks) = 0;

  // The host bytes may be reused as soon as this returns.
  virtual void Upload(void* to, std::span<const std::byte> host) = 0;
  // Starts a copy that the next FinishDownloads completes. `host` must stay valid until then.
  virtual void StartDownload(std::span<std::byte> host, const void* from) = 0;
  // Waits for the downloads that were started, but not for work that was queued after them.
  virtual void FinishDownloads() = 0;
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;

  // Runs `ops`, which must make the same calls with the same arguments whenever `shape_key` is the same. The back end
  // may record them once and replay the recording.
  virtual void Replay(int64_t shape_key, const std::function<void()>& ops) = 0;

  // Sets row r of the residual to `scale` times row tokens[r] of the table. A negative entry e stands for sampled[~e],
  // so that a step can start before the host has seen the tokens of the one before; kNonFiniteLogits there counts as 0.
  virtual void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
                     Residual& residual) = 0;

  // Sets each row of `output` (float32) to its blend of a float32 table that is as wide.
  virtual void Blend(const float* table, const RowBlend* blends, Matrix output) = 0;

  // Projects the normalised residual to queries, keys and values (in that order in the weight), transforms the first
  // two, and stores the last two in the cache. `queries` is [rows, heads · head_dim], or twice as wide if the weight
  // ends with a gate for each of attention's outputs, which then follow the queries. With head norms the weight may
  // have queries alone, and then nothing is stored.
  virtual void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, const HeadTransform& transform,
                                const StepView& step, const PagedKv& kv, Matrix queries) = 0;

  // Query head h reads KV head h / group. `output` is [rows, heads · head_dim], times the sigmoid of any gates.
  virtual void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                              Matrix output) = 0;

  // Takes the normalised residual through each run's state. `output` is [rows, value heads · value_dim].
  virtual void NormDeltaNet(Residual& residual, NormWeights norm, const DeltaNet& net, const LayerStates& states,
                            Matrix output) = 0;

  // Joins input Wᵀ + bias to the residual.
  virtual void LinearAdd(Matrix input, Linear linear, Joining joining, Residual& residual) = 0;

  // Takes any addend into the residual's stream, which may then be read as it is.
  virtual void Settle(Residual& residual) = 0;

  // Both are float32, and they may be one matrix.
  virtual void Join(Matrix branch, Joining joining, Matrix sums) = 0;

  // output = activation(gate) · up, where gate and up (the weight's two halves) project the normalised residual. A
  // weight with only as many outputs as `output` has no up.
  virtual void NormGatedLinear(Residual& residual, NormWeights norm, Linear gate_up, Gating gating, Matrix output) = 0;

  // Joins the weighted sum of the experts' outputs for the normalised residual to `sums`, which may be its stream.
  virtual void NormExpertsAdd(Residual& residual, NormWeights norm, const Experts& experts, Joining joining,
                              Matrix sums) = 0;

  // Row i of `output` (float32) projects the normalised residual row picked_rows[i] (row i if that is null), under a
  // soft cap unless that is 0. The weight meets every row in one arithmetic. Picking rows spends the residual.
  virtual void NormProject(Residual& residual, const int32_t* picked_rows, NormWeights norm, const Weight& weight,
                           float soft_cap, Matrix output) = 0;

  [[nodiscard]] virtual size_t Conv2dWorkspaceBytes(const ConvShape& shape, DType dtype) const = 0;
  virtual void Conv2d(const Convolution& convolution) = 0;

  // Chooses tokens[i] from row i of `logits`, which it may overwrite, and fills logprobs[i] and the row's probes as far
  // as rows[i] asks.
  virtual void Sample(Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
                      SampleLogprobs* logprobs, TokenLogprob* probes) = 0;
};

template <typename T>
void Upload(Backend& backend, void* to, std::span<const T> host) {
  backend.Upload(to, std::as_bytes(host));
}

// Waits for all queued work.
template <typename T>
void Download(Backend& backend, std::span<T> host, const void* from) {
  backend.StartDownload(std::as_writable_bytes(host), from);
  backend.FinishDownloads();
}

}  // namespace rote

#endif  // ROTE_KERNELS_BACKEND_H_
