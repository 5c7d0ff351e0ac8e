#ifndef ROTE_KERNELS_CPU_OPS_H_
#define ROTE_KERNELS_CPU_OPS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/packed_weight.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/error.h"

// The CPU's kernels, one file each. Every Matrix is float32. Threads divide outputs, never a sum.
namespace rote::cpu {

// The parts stay where the model's file is mapped. Products read those of packed types from a copy.
struct CpuWeight final : Weight {
  std::vector<HostMatrix> parts;  // Their owners are apart, so that threads can slice them without counting references.
  std::vector<std::shared_ptr<const void>> owners;
  PackedWeight packed;
  std::vector<int32_t> column_order;  // Of the packed parts.
};

inline const CpuWeight& Own(const Weight& weight) { return static_cast<const CpuWeight&>(weight); }

inline Matrix MatrixIn(const Buffer& workspace, int rows, int cols) {
  Require(sizeof(float) * rows * cols <= workspace.bytes(), "the work is within the reserved limits");
  return {.data = workspace.data(), .dtype = DType::kF32, .rows = rows, .cols = cols};
}

// Consecutive inputs of a quantised weight, each rounded to scale · level.
struct InputGroup {
  std::array<int8_t, kGroupElements> levels;
  float scale;
  float sum;  // Of the levels.
  std::array<int32_t, 2> half_sums;
};

struct Workers {
  ThreadPool threads;
  Matrix scratch;  // A row for each thread, aligned to a cache line.
  std::span<InputGroup> input_groups;

  // Calls body(row) for each row, with enough rows in a task to pay for handing it over.
  template <typename Body>
  void ForEachRow(int rows, const Body& body) {
    constexpr int kRowsPerTask = 8;
    threads.Run(CeilDiv(rows, kRowsPerTask), [&](int task, int /*thread*/) {
      for (int row = task * kRowsPerTask; row < std::min(rows, (task + 1) * kRowsPerTask); ++row) body(row);
    });
  }
};

void Embed(Workers& workers, const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
           Matrix output);

// What becomes of a result and the output that was there.
enum class Product : uint8_t { kStore, kAdd };

// `output` may be `input`.
void NormaliseVector(const float* input, int width, NormWeights norm, float* output);
// Joins row picked_rows[i] of `input`, or row i if that is null, to row i of `output`.
void Normalise(Workers& workers, Matrix input, const int32_t* picked_rows, Joining joining, Matrix output);

// Rows that meet one of the matrices that are stacked in a weight. Each matrix has as many outputs as the product.
struct RowGroup {
  RowRange rows;
  int matrix = 0;

  [[nodiscard]] Matrix Of(Matrix all) const { return {all.row<float>(rows.first), all.dtype, rows.count, all.cols}; }
};

int MatMulScratchFloats();
void GroupedMatMul(Workers& workers, Matrix input, std::span<const RowGroup> groups, Linear linear, Product product,
                   Matrix output);
void MatMul(Workers& workers, Matrix input, Linear linear, Product product, Matrix output);
void MatMulOnThisThread(Matrix input, Linear linear, Product product, Matrix output, float* scratch);

int PackedTileRows();
// The share of GroupedMatMul that falls to the weight's packed parts.
void QuantisedMatMul(Workers& workers, Matrix input, std::span<const RowGroup> groups, Linear linear, Product product,
                     Matrix output);

size_t Conv2dFloatsPerThread(const ConvShape& shape);
void Conv2d(ThreadPool& threads, const Convolution& convolution);

// `qkv` is [rows, queries | keys | values | any gates] or the queries alone, and is spent.
void RopeStore(Workers& workers, Matrix qkv, const HeadTransform& transform, const StepView& step, const PagedKv& kv,
               Matrix queries);

// `row_spans` is working space with capacity for the step's rows.
void Attend(Workers& workers, Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
            std::vector<RowRange>& row_spans, Matrix output);

// `projected` and `rates` are what the net's two weights give, and are spent.
void Recur(Workers& workers, const DeltaNet& net, const LayerStates& states, Matrix projected, Matrix rates,
           Matrix output);

// output = activation(gate) · up. `up` may be null, or `output`.
void GateVector(const float* gate, const float* up, int width, Activation activation, float* output);
void MultiplyBySigmoid(const float* gate, int width, float* values);
void AddScaled(const float* added, float factor, int width, float* sums);
// `gate_up` is [rows, gate | up], or the gate alone.
void GatedActivation(Workers& workers, Matrix gate_up, Gating gating, Matrix output);

void SoftCap(Workers& workers, float cap, Matrix logits);

int SampleScratchFloats(int vocab);
void Sample(Workers& workers, Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
            SampleLogprobs* logprobs, TokenLogprob* probes);

}  // namespace rote::cpu

#endif  // ROTE_KERNELS_CPU_OPS_H_
