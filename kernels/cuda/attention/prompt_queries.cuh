#ifndef ROTE_KERNELS_CUDA_ATTENTION_PROMPT_QUERIES_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_PROMPT_QUERIES_CUH_

#include <algorithm>

#include "kernels/cuda/attention/running_softmax.cuh"

namespace rote::cuda {

// The kCount queries of one block of a prompt kernel. A chunk's queries for one KV head are numbered token by token, so
// the heads of a group share each load of keys. Those past the chunk's end repeat its last token.
// Grid: (KV heads × chunks, blocks of queries), those with the most keys first.
template <int kCount>
class PromptQueries {
 public:
  static dim3 Grid(HeadShape shape, const StepView& step) {
    const int longest_chunk = std::ranges::max(step.host_prompt_chunks, {}, &RowRange::count).count;
    return dim3(shape.kv_heads * step.host_prompt_chunks.size(), CeilDiv(longest_chunk * shape.group(), kCount));
  }

  __device__ PromptQueries(const AttentionCall& call, const RowRange* chunks)
      : call_(call), chunk_(chunks[blockIdx.x / call.kv.shape.kv_heads]), group_(call.kv.shape.group()) {}

  // The arguments count from the block's first query.
  __device__ bool Has(int query) const { return first() + query < chunk_.count * group_; }
  __device__ int kv_head() const { return blockIdx.x % call_.kv.shape.kv_heads; }
  __device__ const int32_t* page_table() const { return call_.pages + call_.rows[chunk_.first].page_table; }

  __device__ VisibleKeys VisibleTo(int query, int count = 1) const {
    VisibleKeys keys(call_.rows[RowOf(query)], call_.settings.window);
    keys.last = call_.rows[RowOf(query + count - 1)].last_key;
    return keys;
  }

  template <typename T>
  __device__ const T* At(int query, int column) const {
    return call_.Query<T>(RowOf(query), HeadOf(query) * call_.kv.shape.head_dim + column);
  }

  // The whole warp calls this, with the query of each lane's half 0.
  template <typename T, int kColumns>
  __device__ void Store(RunningSoftmax<kColumns>& softmax, int lane_query, int first_column) const {
    const HeadShape shape = call_.kv.shape;
    const int columns = shape.head_dim - first_column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = lane_query + 8 * half;
      const float sink = call_.SinkWeight(HeadOf(query), softmax.max_score[half] * std::numbers::ln2_v<float>);
      const float factor = 1 / (softmax.TotalWeight(half) + sink);
      if (!Has(query)) continue;
      const int row = RowOf(query);
      const int start = HeadOf(query) * shape.head_dim + first_column + Lane() % 4 * 2;
      if (call_.queries.cols > shape.query_width()) {
#pragma unroll
        for (int i = 0; i < kColumns / 4; ++i) {
          if (i / 2 * 8 >= columns) continue;
          softmax.sums[i / 2][2 * half + i % 2] *= call_.Gate<T>(row, start + i / 2 * 8 + i % 2);
        }
      }
      T* output = static_cast<T*>(call_.output) + int64_t{row} * shape.query_width() + start;
#pragma unroll
      for (int i = 0; i < kColumns / 8; ++i) {
        if (i * 8 >= columns) continue;
        *reinterpret_cast<uint32_t*>(output + i * 8) =
            PackPair<T>(softmax.sums[i][2 * half] * factor, softmax.sums[i][2 * half + 1] * factor);
      }
    }
  }

 private:
  __device__ static int first() { return (gridDim.y - 1 - blockIdx.y) * kCount; }
  __device__ int RowOf(int query) const { return chunk_.first + min((first() + query) / group_, chunk_.count - 1); }
  __device__ int HeadOf(int query) const { return kv_head() * group_ + (first() + query) % group_; }

  const AttentionCall& call_;
  RowRange chunk_;
  int group_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_PROMPT_QUERIES_CUH_
