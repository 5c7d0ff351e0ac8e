#ifndef ROTE_KERNELS_STEP_H_
#define ROTE_KERNELS_STEP_H_

#include <cstdint>
#include <span>

#include "kernels/tensor.h"

// What the ops know of a step: one flat, ragged batch of tokens over a paged KV cache.
namespace rote {

inline constexpr int kPageTokens = 16;

// One token of a step.
struct TokenRow {
  int32_t position = 0;
  // The last key that it sees: its own position in causal attention. Rows that only pad a step to a graph's size have
  // -1; they store no KV, and what attention gives for them is unspecified.
  int32_t last_key = -1;
  int32_t page_table = 0;    // Where its sequence's page numbers start in StepView::pages.
  int32_t settled_keys = 0;  // Its sequence's keys below this were stored by earlier steps, so may be read early.
  int32_t rope_offset = 0;   // Added to the position to give its row of the RoPE table, which may hold two tables.
  int32_t bundle = -1;       // Its place in StepView::bundles, if it is in one.

  [[nodiscard]] ROTE_HOST_DEVICE bool is_padding() const { return last_key < 0; }
};

// Consecutive rows that hold consecutive tokens of one sequence.
struct RowRange {
  int32_t first = 0;
  int32_t count = 0;
};

// Consecutive generated rows whose first pages hold the same keys and values, and lie before each row's own token. A
// back end may read those once for them all, but no bit of a result may depend on that.
struct Bundle {
  static constexpr int kMostRows = 64;

  RowRange rows;  // None if it only pads a step.
  int32_t pages = 0;
  int32_t last_position = 0;  // Of any of the rows.

  // A window may have moved on from those pages.
  [[nodiscard]] ROTE_HOST_DEVICE int PagesUnder(int window) const {
    return window > 0 && last_position >= window ? 0 : pages;
  }
};

// Where the recurrent state of a sequence is before a step, and where it is to be after. They may be one slot.
struct StateSlots {
  static constexpr int32_t kNone = -1;  // A sequence starts from zeros.

  int32_t from = kNone;
  int32_t to = kNone;
};

// No run of a step writes a slot that another reads. Those that only pad a step have no rows.
struct StateRun {
  RowRange rows;
  StateSlots slots;
  int32_t drafts = 0;  // Its last so many rows, which are generated and not all, leave no trace in the state.

  [[nodiscard]] ROTE_HOST_DEVICE int first_draft() const { return rows.first + rows.count - drafts; }
};

// Rows [0, generated_rows) are generated tokens or padding, and the rest are prompt tokens. A back end may use a
// different arithmetic for each role.
struct StepView {
  int generated_rows = 0;
  // In the back end's memory:
  const TokenRow* rows = nullptr;
  const int32_t* pages = nullptr;
  const RowRange* prompt_chunks = nullptr;
  std::span<const Bundle> bundles;
  // Two of them on the host. Ops that a graph replays read only their sizes.
  std::span<const TokenRow> host_rows;
  std::span<const RowRange> host_prompt_chunks;

  [[nodiscard]] int row_count() const { return static_cast<int>(host_rows.size()); }
};

// The one definition of the attention mask: a query sees keys first..last. A window of W keys includes its own. Pages
// that no query of the step sees are never read, so their numbers may be any that exists.
struct VisibleKeys {
  int32_t first;
  int32_t last;

  ROTE_HOST_DEVICE VisibleKeys(const TokenRow& row, int window)
      : first(window > 0 && row.position >= window ? row.position - window + 1 : 0), last(row.last_key) {}

  [[nodiscard]] ROTE_HOST_DEVICE bool Contains(int key) const { return first <= key && key <= last; }
};

struct HeadShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;  // Even.

  bool operator==(const HeadShape&) const = default;

  [[nodiscard]] ROTE_HOST_DEVICE int group() const { return heads / kv_heads; }
  [[nodiscard]] ROTE_HOST_DEVICE int query_width() const { return heads * head_dim; }
  [[nodiscard]] ROTE_HOST_DEVICE int kv_width() const { return kv_heads * head_dim; }
  [[nodiscard]] ROTE_HOST_DEVICE int qkv_width() const { return query_width() + 2 * kv_width(); }
};

// One layer's cache in the activation type. Slots that hold no token may hold anything, NaN included.
struct PagedKv {
  void* keys = nullptr;    // [pages, kv_heads, kPageTokens, head_dim]
  void* values = nullptr;  // The same.
  HeadShape shape;

  // The element at which a token's key or value starts, given its sequence's page numbers.
  [[nodiscard]] ROTE_HOST_DEVICE int64_t Offset(const int32_t* page_table, int position, int kv_head) const {
    const int64_t page = page_table[position / kPageTokens];
    return ((page * shape.kv_heads + kv_head) * kPageTokens + position % kPageTokens) * shape.head_dim;
  }
};

}  // namespace rote

#endif  // ROTE_KERNELS_STEP_H_
