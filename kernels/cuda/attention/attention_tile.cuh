#ifndef ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_TILE_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_TILE_CUH_

#include <type_traits>

#include "kernels/cuda/attention/running_softmax.cuh"

// The warp-level core of the attention kernels on mma. They are compiled for a few widths, to which a head is padded
// with zeros.
namespace rote::cuda {

// The elements between rows of keys or values in shared memory. The padding puts consecutive rows in different banks.
template <int kWidth>
inline constexpr int kKvStride = kWidth + 8;

// One warp's copy of kColumns of a page for one head. Slots outside `wanted` become zeros: they may hold NaN, which a
// weight of zero would not hide.
template <typename T, int kColumns>
class PageCopy {
 public:
  __device__ PageCopy(const PagedKv& kv, const int32_t* page_table, int page, int kv_head, int first_column,
                      VisibleKeys wanted)
      : wanted_(wanted),
        first_key_(page * kPageTokens),
        head_dim_(kv.shape.head_dim),
        columns_(head_dim_ - first_column),
        start_(first_column) {
    if (first_key_ <= wanted.last && first_key_ + kPageTokens > wanted.first) {
      start_ += kv.Offset(page_table, first_key_, kv_head);
    }
  }

  // From the keys or the values. `place(slot, column)` is where an element goes, and counts from the first column.
  template <typename Place>
  __device__ void Start(const void* from, T* to, const Place& place) const {
#pragma unroll
    for (int pass = 0; pass < kPageTokens * kColumns / (8 * kWarpSize); ++pass) {
      const int element = (pass * kWarpSize + Lane()) * 8;
      const int slot = element / kColumns;
      const int column = element % kColumns;
      CopyAsync16(to + place(slot, column), static_cast<const T*>(from) + start_ + (slot * head_dim_ + column),
                  wanted_.Contains(first_key_ + slot) && column < columns_);
    }
  }

  // Both, in rows that are kStride elements apart.
  template <int kStride>
  __device__ void Start(const PagedKv& kv, T* keys, T* values) const {
    const auto place = [](int slot, int column) { return slot * kStride + column; };
    Start(kv.keys, keys, place);
    Start(kv.values, values, place);
  }

 private:
  VisibleKeys wanted_;
  int first_key_;
  int head_dim_;
  int columns_;
  int64_t start_;
};

// A wide head is too much for one warp's registers, so kSize consecutive warps each take some of its columns. They add
// up their parts of each score here, all in one order.
template <int kSize, int kKeys>
struct HeadTeam {
  static constexpr int kWarpBytes = kSize > 1 ? kKeys / 8 * kWarpSize * sizeof(float4) : 0;

  std::byte* shared;  // kWarpBytes for each of the block's warps.

  __device__ static int member() { return threadIdx.x / kWarpSize % kSize; }

  __device__ void Add(float (&scores)[kKeys / 8][4]) const {
    if constexpr (kSize > 1) {
      const int team = threadIdx.x / kWarpSize / kSize;
      auto* parts = reinterpret_cast<float4*>(shared + team * kSize * kWarpBytes) + Lane();
      const auto part = [&](int warp, int n) -> float4& { return parts[(warp * (kKeys / 8) + n) * kWarpSize]; };
      SyncWarps(1 + team, kSize);  // The last scores have been read.
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) part(member(), n) = {scores[n][0], scores[n][1], scores[n][2], scores[n][3]};
      SyncWarps(1 + team, kSize);
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
        float4 sum = part(0, n);
#pragma unroll
        for (int warp = 1; warp < kSize; ++warp) {
          const float4 other = part(warp, n);
          sum = {sum.x + other.x, sum.y + other.y, sum.z + other.z, sum.w + other.w};
        }
        scores[n][0] = sum.x, scores[n][1] = sum.y, scores[n][2] = sum.z, scores[n][3] = sum.w;
      }
    }
  }
};

// 16 queries and their softmax.
template <typename T, int kWidth>
struct AttentionTile : RunningSoftmax<kWidth> {
  uint32_t queries[kWidth / 16][4];

  // Only its first `columns` exist.
  __device__ void LoadQuery(int half, const T* query, int columns) {
    const auto* pairs = reinterpret_cast<const uint32_t*>(query) + threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      queries[i][half] = 16 * i < columns ? pairs[i * 8] : 0;
      queries[i][half + 2] = 16 * i + 8 < columns ? pairs[i * 8 + 4] : 0;
    }
  }

  // Takes in keys first_key..first_key + kKeys - 1 and their values from shared memory.
  template <int kStride, int kTeam, int kKeys>
  __device__ void Attend(const T* keys, const T* values, int first_key, const VisibleKeys (&visible)[2],
                         const AttentionSettings& settings, HeadTeam<kTeam, kKeys> team) {
    const int lane = threadIdx.x % kWarpSize;

    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int i = 0; i < kWidth / 32; ++i) {
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
        uint32_t key[4];
        LoadMatrices(key, keys + (n * 8 + lane % 8) * kStride + i * 32 + lane / 8 * 8);
        Mma<T>(scores[n], queries[2 * i], key[0], key[1]);
        Mma<T>(scores[n], queries[2 * i + 1], key[2], key[3]);
      }
    }

    team.Add(scores);

    this->Rescale(this->Weigh(scores, first_key, visible, settings));
    uint32_t weights[kKeys / 16][4];
    PackWeights<T>(scores, weights);

#pragma unroll
    for (int n = 0; n < kKeys / 16; ++n) {
#pragma unroll
      for (int i = 0; i < kWidth / 16; ++i) {
        uint32_t value[4];
        LoadMatricesTransposed(value, values + (n * 16 + lane % 16) * kStride + i * 16 + lane / 16 * 8);
        Mma<T>(this->sums[2 * i], weights[n], value[0], value[1]);
        Mma<T>(this->sums[2 * i + 1], weights[n], value[2], value[3]);
      }
    }
  }
};

// Calls `function(T{}, the padded width as a constant)` for a call that SuitsTensorCores.
template <typename Function>
void WithAttentionShape(const AttentionCall& call, const Function& function) {
  const int head_dim = call.kv.shape.head_dim;
  WithHalfType(call.queries.dtype, [&](auto type) {
    if (head_dim <= 64) return function(type, std::integral_constant<int, 64>{});
    if (head_dim <= 96) return function(type, std::integral_constant<int, 96>{});
    if (head_dim <= 128) return function(type, std::integral_constant<int, 128>{});
    if (head_dim <= 256) return function(type, std::integral_constant<int, 256>{});
    function(type, std::integral_constant<int, 512>{});
  });
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_TILE_CUH_
