// A task takes queries that read one KV head of one sequence: the heads of a group, over some rows of a prompt chunk.
// It walks the keys in blocks at fixed positions with a running softmax, and a tile of queries shares each load of a
// key or value. A query's arithmetic involves only the keys that it sees, in order, so its neighbours cannot change it.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlockKeys = 128;  // Changing it changes the rounding.
constexpr int kTaskQueries = 48;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

struct KeyRange {
  int first;
  int end;

  [[nodiscard]] bool empty() const { return first >= end; }
  [[nodiscard]] KeyRange Within(KeyRange other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
};

struct Query {
  const float* vector;
  float* output;  // The sum of values so far, weighted by exp(score - highest_score).
  KeyRange visible;
  float sink;
  float highest_score = kMasked;
  float total_weight = 0;
};

KeyRange SeenByAny(std::span<const Query> queries) {
  KeyRange keys = queries[0].visible;
  for (const Query& query : queries) {
    keys = {std::min(keys.first, query.visible.first), std::max(keys.end, query.visible.end)};
  }
  return keys;
}

// One KV head of one sequence.
struct Cache {
  PagedKv kv;
  const int32_t* page_table;
  int head;
  int last_key;  // The page table may end here.

  [[nodiscard]] const float* key(int position) const {
    return static_cast<const float*>(kv.keys) + kv.Offset(page_table, position, head);
  }
  [[nodiscard]] const float* value(int position) const {
    return static_cast<const float*>(kv.values) + kv.Offset(page_table, position, head);
  }
  // The elements from a slot to the same one in the next page, which the hardware's prefetcher cannot guess.
  [[nodiscard]] int64_t ToNextPage(int position) const {
    const int next = position + kPageTokens <= last_key ? position + kPageTokens : position;
    return kv.Offset(page_table, next, head) - kv.Offset(page_table, position, head);
  }
};

// A query's scores, and then its weights, for one block. Key k is at k % kBlockKeys.
using BlockScores = std::array<float, kBlockKeys>;

// Rounds `keys` out to whole tiles. That stays inside their pages, and Weigh masks what the extra slots give.
template <int kQueries>
void Score(const Query* queries, const Cache& cache, KeyRange keys, BlockScores* scores) {
  std::array<const float*, kQueries> rows;
  HWY_UNROLL(8)
  for (int query = 0; query < kQueries; ++query) rows[query] = queries[query].vector;
  const int head_dim = cache.kv.shape.head_dim;
  const size_t key_bytes = head_dim * sizeof(float);
  for (int key = keys.first - keys.first % kTileCols; key < keys.end; key += kTileCols) {
    const auto* first = reinterpret_cast<const std::byte*>(cache.key(key));
    const TileCols cols = {first, first + key_bytes, first + 2 * key_bytes, first + 3 * key_bytes};
    const auto dots = DotTile<DType::kF32, kQueries, true>(rows, cols, head_dim, cache.ToNextPage(key) * sizeof(float));
    HWY_UNROLL(8)
    for (int query = 0; query < kQueries; ++query) {
      hn::StoreU(dots[query], kFourFloats, &scores[query][key % kBlockKeys]);
    }
  }
}

void Scale(float* elements, int count, float factor) {
  for (int i = 0; i < count; i += kLanes) {
    StoreUpTo(hn::Mul(LoadUpTo(elements + i, count - i), hn::Set(kFloats, factor)), elements + i, count - i);
  }
}

// Turns the scores of `keys` into weights, and brings the query's running sums to the same highest score.
void Weigh(Query& query, KeyRange keys, AttentionSettings settings, int head_dim, BlockScores& scores) {
  const int first = keys.first % kBlockKeys;
  const int end = first + keys.end - keys.first;
  const int aligned_first = first - first % kLanes;
  Vector highest = hn::Set(kFloats, query.highest_score);
  for (int i = aligned_first; i < end; i += kLanes) {
    const auto visible = hn::AndNot(hn::FirstN(kFloats, std::max(first - i, 0)), hn::FirstN(kFloats, end - i));
    Vector scaled = hn::Mul(hn::LoadU(kFloats, &scores[i]), hn::Set(kFloats, settings.scale));
    if (settings.soft_cap != 0) scaled = SoftCapped(scaled, settings.soft_cap);
    const Vector score = hn::IfThenElse(visible, scaled, hn::Set(kFloats, kMasked));
    hn::StoreU(score, kFloats, &scores[i]);
    highest = hn::Max(highest, score);
  }
  highest = hn::MaxOfLanes(kFloats, highest);
  Vector total = hn::Zero(kFloats);
  for (int i = aligned_first; i < end; i += kLanes) {
    const Vector weight = ExpOfNonPositive(hn::Sub(hn::LoadU(kFloats, &scores[i]), highest));
    hn::StoreU(weight, kFloats, &scores[i]);
    total = hn::Add(total, weight);
  }
  if (hn::GetLane(highest) != query.highest_score) {
    const float shrink = hn::GetLane(ExpOfNonPositive(hn::Sub(hn::Set(kFloats, query.highest_score), highest)));
    Scale(query.output, head_dim, shrink);
    query.total_weight *= shrink;
    query.highest_score = hn::GetLane(highest);
  }
  query.total_weight += hn::ReduceSum(kFloats, total);
}

// Adds the weighted values of `keys` to kVectors vectors of each output from `first_dim` on, each `count` lanes wide.
template <int kQueries, int kVectors>
HWY_INLINE void AddValueTile(const Query* queries, const Cache& cache, KeyRange keys, const BlockScores* weights,
                             int first_dim, int count) {
  TileSums<kQueries> sums;
  HWY_UNROLL(32)
  for (int i = 0; i < kQueries * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] =
        LoadUpTo(queries[i / kVectors].output + first_dim + i % kVectors * kLanes, count);
  }
  for (int key = keys.first; key < keys.end;) {
    const float* value = cache.value(key) + first_dim;
    const int64_t ahead = cache.ToNextPage(key);
    const int page_end = std::min(RoundUp(key + 1, kPageTokens), keys.end);
    for (int slot = key % kBlockKeys; key < page_end; ++key, ++slot, value += cache.kv.shape.head_dim) {
      std::array<Vector, kQueries> weight;
      HWY_UNROLL(8)
      for (int query = 0; query < kQueries; ++query) weight[query] = hn::Set(kFloats, weights[query][slot]);
      HWY_UNROLL(4)
      for (int i = 0; i < kVectors; ++i) {
        hwy::Prefetch(value + ahead + i * kLanes);
        AddOuterProduct<kQueries>(weight, LoadUpTo(value + i * kLanes, count), i, sums);
      }
    }
  }
  HWY_UNROLL(32)
  for (int i = 0; i < kQueries * kVectors; ++i) {
    StoreUpTo(sums[i / kVectors][i % kVectors], queries[i / kVectors].output + first_dim + i % kVectors * kLanes,
              count);
  }
}

template <int kQueries>
HWY_NOINLINE void AddValues(const Query* queries, const Cache& cache, KeyRange keys, const BlockScores* weights) {
  if (keys.empty()) return;
  const int head_dim = cache.kv.shape.head_dim;
  int dim = 0;
  for (; dim + kTileCols * kLanes <= head_dim; dim += kTileCols * kLanes) {
    AddValueTile<kQueries, kTileCols>(queries, cache, keys, weights, dim, kLanes);
  }
  for (; dim < head_dim; dim += kLanes) AddValueTile<kQueries, 1>(queries, cache, keys, weights, dim, head_dim - dim);
}

// Takes the first kQueries of `queries`, or all if there are fewer, through one block of keys.
template <int kQueries = kTileRows>
void AttendTile(std::span<Query> queries, const Cache& cache, KeyRange block, AttentionSettings settings,
                BlockScores* scores) {
  if constexpr (kQueries > 1) {
    if (queries.size() < kQueries) return AttendTile<kQueries - 1>(queries, cache, block, settings, scores);
  }
  const KeyRange needed = SeenByAny(queries.first(kQueries)).Within(block);
  if (needed.empty()) return;
  Score<kQueries>(queries.data(), cache, needed, scores);

  // A zero weight would not hide a NaN, so the tile shares only the values that all of its queries see. Each query adds
  // those before and after them alone.
  KeyRange shared = block;
  for (int i = 0; i < kQueries; ++i) shared = shared.Within(queries[i].visible);
  if (shared.empty()) shared = {block.end, block.end};
  for (int i = 0; i < kQueries; ++i) {
    const KeyRange own = queries[i].visible.Within(block);
    if (!own.empty()) Weigh(queries[i], own, settings, cache.kv.shape.head_dim, scores[i]);
    AddValues<1>(&queries[i], cache, own.Within({block.first, shared.first}), &scores[i]);
  }
  AddValues<kQueries>(queries.data(), cache, shared, scores);
  for (int i = 0; i < kQueries; ++i) {
    AddValues<1>(&queries[i], cache, queries[i].visible.Within({shared.end, block.end}), &scores[i]);
  }
}

void AttendQueries(std::span<Query> queries, const Cache& cache, AttentionSettings settings) {
  const int head_dim = cache.kv.shape.head_dim;
  for (const Query& query : queries) std::fill_n(query.output, head_dim, 0.0F);
  HWY_ALIGN std::array<BlockScores, kTileRows> scores{};
  const KeyRange keys = SeenByAny(queries);
  for (int first = keys.first - keys.first % kBlockKeys; first < keys.end; first += kBlockKeys) {
    for (size_t query = 0; query < queries.size(); query += kTileRows) {
      AttendTile(queries.subspan(query), cache, {first, first + kBlockKeys}, settings, scores.data());
    }
  }
  for (const Query& query : queries) {
    Scale(query.output, head_dim, 1 / (query.total_weight + std::exp(query.sink - query.highest_score)));
  }
}

void AttendInTasks(Workers& workers, Matrix queries, const PagedKv& kv, AttentionSettings settings,
                   const StepView& step, std::vector<RowRange>& row_spans, Matrix output) {
  const int group = kv.shape.group();
  const int span_rows = std::max(kTaskQueries / group, 1);
  row_spans.clear();
  for (int row = 0; row < step.generated_rows; ++row) {
    if (!step.rows[row].is_padding()) row_spans.push_back({row, 1});
  }
  for (const RowRange& chunk : step.host_prompt_chunks) {
    for (int row = 0; row < chunk.count; row += span_rows) {
      row_spans.push_back({chunk.first + row, std::min(span_rows, chunk.count - row)});
    }
  }
  if (row_spans.empty()) return;

  // A group is split only if it is too large for a task, or if threads would otherwise have nothing to do.
  const int groups = static_cast<int>(row_spans.size()) * kv.shape.kv_heads;
  const int splits = std::clamp(workers.threads.threads() / groups, CeilDiv(group, kTaskQueries), group);
  workers.threads.Run(groups * splits, [&](int task, int /*thread*/) {
    // The last rows see the most keys, so they start first.
    const RowRange span = row_spans[row_spans.size() - 1 - task / splits / kv.shape.kv_heads];
    const int kv_head = task / splits % kv.shape.kv_heads;
    const int first_head = kv_head * group + task % splits * group / splits;
    const int end_head = kv_head * group + (task % splits + 1) * group / splits;
    std::array<Query, kTaskQueries> list;
    size_t count = 0;
    for (int row = span.first; row < span.first + span.count; ++row) {
      const VisibleKeys visible(step.rows[row], settings.window);
      for (int head = first_head; head < end_head; ++head) {
        const int offset = head * kv.shape.head_dim;
        list[count++] = {queries.row<float>(row) + offset,
                         output.row<float>(row) + offset,
                         {visible.first, visible.last + 1},
                         settings.sinks != nullptr ? settings.sinks[head] : kMasked};
      }
    }
    const std::span task_queries(list.data(), count);
    const Cache cache = {kv, step.pages + step.rows[span.first].page_table, kv_head, SeenByAny(task_queries).end - 1};
    AttendQueries(task_queries, cache, settings);
  });
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(AttendInTasks);

void Attend(Workers& workers, Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
            std::vector<RowRange>& row_spans, Matrix output) {
  HWY_DYNAMIC_DISPATCH(AttendInTasks)(workers, queries, kv, settings, step, row_spans, output);
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
