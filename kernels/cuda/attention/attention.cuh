#ifndef ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_CUH_

#include "kernels/backend.h"
#include "kernels/cuda/linear/cublas.cuh"
#include "kernels/cuda/runtime/stream.cuh"

namespace rote::cuda {

// A running maximum's start: finite, so that the difference of two is never NaN.
inline constexpr float kNoScoreYet = -1e30F;

struct AttentionCall {
  Matrix queries;
  PagedKv kv;
  AttentionSettings settings;
  const TokenRow* rows = nullptr;
  const int32_t* pages = nullptr;
  void* output = nullptr;
  const Bundle* bundles = nullptr;

  // Both count a row's elements through its heads.
  template <typename T>
  __device__ const T* Query(int row, int element) const {
    return static_cast<const T*>(queries.data) + int64_t{row} * queries.cols + element;
  }
  // What an output is multiplied by.
  template <typename T>
  __device__ float Gate(int row, int element) const {
    const int width = kv.shape.query_width();
    return queries.cols == width ? 1 : __fdividef(1, 1 + __expf(-static_cast<float>(*Query<T>(row, width + element))));
  }
  // What a head's sink adds to its softmax's denominator, where this score has the weight 1.
  __device__ float SinkWeight(int head, float score) const {
    return settings.sinks != nullptr ? __expf(settings.sinks[head] - score) : 0;
  }
};

// Whether the next three kernels take such heads.
inline bool SuitsTensorCores(DType dtype, int head_dim) {
  return dtype != DType::kF32 && head_dim % 8 == 0 && head_dim <= 512;
}

// For blocks that share a context. It may be empty.
struct SplitWorkspace {
  std::span<float> partials;
  std::span<int> counters;  // Zero between kernels.
};

// The fused kernel for the step's prompt rows.
void PromptAttention(Stream& stream, const AttentionCall& call, const StepView& step, SplitWorkspace workspace);

// What it runs on Hopper, for heads of up to 256.
void WarpgroupAttention(Stream& stream, const AttentionCall& call, const StepView& step, SplitWorkspace workspace);

// The fused kernel for generated rows, which divides a long context among blocks.
class DecodeAttention {
 public:
  DecodeAttention(Stream& stream, BufferPool& pool, HeadShape shape, int max_rows);
  void Run(Stream& stream, const AttentionCall& call, const StepView& step);

  [[nodiscard]] SplitWorkspace workspace() const {
    return {{partials_.data<float>(), partials_.bytes() / sizeof(float)},
            {finished_splits_.data<int>(), finished_splits_.bytes() / sizeof(int)}};
  }

 private:
  Buffer partials_;
  Buffer finished_splits_;
};

// The fused kernel for all other heads, and rows of both roles. It works in float32.
void PlainAttention(Stream& stream, const AttentionCall& call);

// Only on request, as a second opinion. Any type and head size, in float32: cuBLAS for both products, around the mask
// kernel and a running softmax. The host loops over tiles by the rows' positions, so a graph cannot replay it.
class GeneralAttention {
 public:
  void Reserve(BufferPool& pool, HeadShape shape);
  void Run(Stream& stream, Cublas& cublas, const AttentionCall& call, const StepView& step);

 private:
  template <typename T>
  void RunTile(Stream& stream, Cublas& cublas, const AttentionCall& call, RowRange tile,
               std::span<const TokenRow> host_rows);

  Buffer queries_, keys_, values_, mask_, scores_, sums_, softmax_state_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_CUH_
