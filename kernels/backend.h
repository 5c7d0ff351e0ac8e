#ifndef ROTE_KERNELS_BACKEND_H_
#define ROTE_KERNELS_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/buffer_pool.h"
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

// y = x Wᵀ + bias
struct Linear {
  const Weight* weight = nullptr;
  const float* bias = nullptr;  // [outputs], or null.
};

// y = x · rsqrt(mean(x²) + epsilon) · scale
struct RmsNorm {
  const float* scale = nullptr;  // [hidden]
  float epsilon = 0;
};

// The residual stream. LinearAdd may leave its product in `addend` for the next op's norm to add as it reads.
struct Residual {
  Matrix stream;                       // [rows, hidden], float32
  const float* addend = nullptr;       // [rows, hidden] in the back end's workspace, or null.
  const float* addend_bias = nullptr;  // [hidden], or null.
};

// Element i of a head pairs with i + head_dim / 2: (a, b) becomes (a cos - b sin, a sin + b cos).
struct RopeTable {
  const float* cos_sin = nullptr;  // [positions, head_dim / 2, 2]
};

struct AttentionSettings {
  float scale = 1;  // Applied to the scores.
  int window = 0;   // 0: none.
};

// The largest work that ops will be given.
struct WorkLimits {
  DType activations = DType::kF32;  // From Backend::ActivationType.
  int rows = 0;                     // In a step.
  int generated_rows = 0;           // In a step.
  int sampled_rows = 0;             // In one NormLogits or Sample.
  int hidden = 0;
  int ffn = 0;
  int vocab = 0;
  HeadShape heads;
  bool general_attention = false;  // Takes the general attention path even where a fused kernel exists.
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

  // Stacks the rows of `parts`, which have equal widths, into one weight for a model with these activations. The
  // parts' memory must outlive the weight.
  virtual std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType activations) = 0;

  // Takes workspaces from the pool. Call it before the first op; a later call replaces them.
  virtual void Reserve(const WorkLimits& limits) = 0;

  // The host bytes may be reused as soon as this returns.
  virtual void Upload(void* to, std::span<const std::byte> host) = 0;
  // Starts a copy that the next FinishDownloads completes. `host` must stay valid until then.
  virtual void StartDownload(std::span<std::byte> host, const void* from) = 0;
  // Waits for the downloads that were started, but not for work that was queued after them.
  virtual void FinishDownloads() = 0;

  // Runs `ops`, which must make the same calls with the same arguments whenever `shape_key` is the same. The back end
  // may record them once and replay the recording.
  virtual void Replay(int64_t shape_key, const std::function<void()>& ops) = 0;

  // Sets row r of the residual to row tokens[r] of the table. A negative entry e stands for sampled[~e], so that a
  // step can start before the host has seen the tokens of the one before; kNonFiniteLogits there counts as token 0.
  virtual void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, Residual& residual) = 0;

  // Projects the normalised residual to queries, keys and values (the weight's three parts), rotates the first two,
  // and stores the last two in the cache. `queries` is [rows, heads · head_dim].
  virtual void NormQkvRopeStore(Residual& residual, RmsNorm norm, Linear qkv, RopeTable rope, const StepView& step,
                                const PagedKv& kv, Matrix queries) = 0;

  // Query head h reads KV head h / group. `output` has the shape of `queries`.
  virtual void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                              Matrix output) = 0;

  // residual += input Wᵀ + bias
  virtual void LinearAdd(Matrix input, Linear linear, Residual& residual) = 0;

  // output = silu(gate) · up, where gate and up (the weight's two parts) project the normalised residual.
  virtual void NormGatedLinear(Residual& residual, RmsNorm norm, Linear gate_up, Matrix output) = 0;

  // Row i of `logits` (float32) projects the normalised residual row picked_rows[i]. The residual is spent afterwards.
  virtual void NormLogits(Residual& residual, const int32_t* picked_rows, RmsNorm norm, const Weight& head,
                          Matrix logits) = 0;

  // Chooses tokens[i] from row i of `logits`, which it may overwrite, and fills logprobs[i] as far as rows[i] asks.
  virtual void Sample(Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
                      SampleLogprobs* logprobs) = 0;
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
