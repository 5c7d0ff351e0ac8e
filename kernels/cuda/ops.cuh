#ifndef ROTE_KERNELS_CUDA_OPS_CUH_
#define ROTE_KERNELS_CUDA_OPS_CUH_

#include "kernels/backend.h"
#include "kernels/cuda/stream.cuh"

// The launchers of the kernels that need no state. Each is defined beside its kernel, in the file of its name.
namespace rote::cuda {

void Embed(Stream& stream, Matrix table, const int32_t* tokens, const int32_t* sampled, Matrix output);

// Adds the residual's pending addend to it and normalises the sum. With `picked_rows`, output row i comes from row
// picked_rows[i], and the residual stays as it was.
void AddRmsNorm(Stream& stream, const Residual& residual, const int32_t* picked_rows, NormWeights norm, Matrix output);

// Where a QKV projection's results go.
struct QkvTargets {
  const float* bias = nullptr;
  RopeTable rope;
  const TokenRow* rows = nullptr;
  const int32_t* pages = nullptr;
  PagedKv kv;
  void* queries = nullptr;
};

void RopeStore(Stream& stream, Matrix qkv, const QkvTargets& targets);

void GatedActivation(Stream& stream, Matrix gate_up, const float* bias, Matrix output);

// mask[i][j] is 0 if rows[i] sees key first_key + j and -inf if not, or if i is not below `row_count`.
void CausalMask(Stream& stream, const TokenRow* rows, int row_count, int first_key, int window, Matrix mask);

void Sample(Stream& stream, Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
            SampleLogprobs* logprobs);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_OPS_CUH_
