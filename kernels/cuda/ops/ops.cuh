#ifndef ROTE_KERNELS_CUDA_OPS_OPS_CUH_
#define ROTE_KERNELS_CUDA_OPS_OPS_CUH_

#include <variant>

#include "kernels/backend.h"
#include "kernels/cuda/runtime/stream.cuh"

// The launchers of the kernels that need no state. Each is defined beside its kernel.
namespace rote::cuda {

void Embed(Stream& stream, const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
           Matrix output);

void Blend(Stream& stream, const float* table, const RowBlend* blends, Matrix output);

// Adds the residual's pending addend to it and normalises the sum. With `picked_rows`, output row i comes from row
// picked_rows[i], and the residual stays as it was.
void AddRmsNorm(Stream& stream, const Residual& residual, const int32_t* picked_rows, NormWeights norm, Matrix output);

// Backend::Join, of the branch plus a bias that may be null.
void Join(Stream& stream, Matrix branch, const float* bias, Joining joining, Matrix sums);

// Where a QKV projection's results go.
struct QkvTargets {
  const float* bias = nullptr;
  const float* cos_sin = nullptr;
  const TokenRow* rows = nullptr;
  const int32_t* pages = nullptr;
  PagedKv kv;
  Matrix queries;
};

void RopeStore(Stream& stream, Matrix qkv, const QkvTargets& targets);
// The same for heads that have norms, or gates.
void NormHeadsRopeStore(Stream& stream, Matrix qkv, const HeadTransform& transform, const QkvTargets& targets);

// Where an MLP's first projection goes.
struct GatedTargets {
  const float* bias = nullptr;
  Gating gating;
  Matrix output;
};

// `gate_up` is twice as wide as the output, or as wide if there is no up.
void GatedActivation(Stream& stream, Matrix gate_up, const GatedTargets& targets);

// A product as it is. Only a float32 one takes a bias or can be added to what is there.
struct PlainTargets {
  Matrix output;
  const float* bias = nullptr;
  bool add = false;
};

// What a matmul kernel can do with its sums. The last two need a weight whose rows are paired for them.
using LinearTargets = std::variant<PlainTargets, QkvTargets, GatedTargets>;

// In place, on a float32 matrix.
void SoftCap(Stream& stream, Matrix matrix, float cap);

// mask[i][j] is 0 if rows[i] sees key first_key + j and -inf if not, or if i is not below `row_count`.
void CausalMask(Stream& stream, const TokenRow* rows, int row_count, int first_key, int window, Matrix mask);

void Sample(Stream& stream, Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
            SampleLogprobs* logprobs, TokenLogprob* probes);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_OPS_OPS_CUH_
