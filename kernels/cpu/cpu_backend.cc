#include "kernels/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cpu/experts.h"
#include "kernels/cpu/machine.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"
#include "kernels/error.h"

namespace rote::cpu {
namespace {

// A page takes memory when it is first written, so a large KV cache costs only what is used of it.
BufferPool::Allocator AnonymousPages() {
  return {
      .allocate = [](size_t bytes) -> void* {
        void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        return block == MAP_FAILED ? nullptr : block;
      },
      .release = [](void* block, size_t bytes) { munmap(block, bytes); },
  };
}

// Every op is done when its call returns, and LinearAdd never defers its sum.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : pool_(AnonymousPages()), workers_{.threads = ThreadPool(threads)} {}

  [[nodiscard]] DeviceInfo Info() const override {
    const HostMemory memory = UsableMemory();
    return {.kind = "cpu",
            .name = ChosenTargetName(),
            .total_bytes = memory.total_bytes,
            .free_bytes = memory.available_bytes};
  }

  BufferPool& pool() override { return pool_; }

  [[nodiscard]] DType ActivationType(DType /*weights*/) const override { return DType::kF32; }

  std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType /*activations*/,
                                        WeightUse use) override {
    auto weight = std::make_unique<CpuWeight>();
    weight->inputs = parts.front().cols;
    for (const HostMatrix& part : parts) {
      Require(part.cols == weight->inputs, "a weight's parts have equal widths");
      weight->outputs += part.rows;
      if (weight->column_order.empty()) weight->column_order.assign(part.column_order.begin(), part.column_order.end());
      std::shared_ptr<const void> owner = std::move(weight->parts.emplace_back(part).owner);
      if (use.is_table || !IsPacked(part.dtype)) weight->owners.push_back(std::move(owner));
    }
    if (!use.stays_on_host) weight->packed = Pack(workers_.threads, pool_, parts, PackedTileRows());
    return weight;
  }

  void Reserve(std::span<const WorkLimits> stacks) override {
    size_t normalised_floats = 0;
    size_t projected_floats = 0;
    size_t quantised_inputs = 0;
    int scratch_floats = MatMulScratchFloats();
    for (const WorkLimits& limits : stacks) {
      const size_t rows = limits.rows;
      const size_t picked_rows = limits.sampled_rows;
      normalised_floats = std::max(normalised_floats, std::max(rows, picked_rows) * limits.hidden);
      const DeltaShape& delta = limits.delta_net;
      projected_floats = std::max(projected_floats, rows * std::max(limits.widest_projection(), limits.hidden));
      if (delta.value_heads > 0) Grow(pool_, rates_, sizeof(float) * rows * 2 * delta.value_heads);
      scratch_floats = std::max(scratch_floats, RoundUp(SampleScratchFloats(limits.vocab), 16));
      row_spans_.reserve(rows);
      if (!limits.quantised) continue;
      quantised_inputs = std::max({quantised_inputs, rows * limits.widest_input(), picked_rows * limits.hidden});
    }
    experts_.Reserve(pool_, stacks);
    const int threads = workers_.threads.threads();
    normalised_ = pool_.Acquire(sizeof(float) * normalised_floats);
    projected_ = pool_.Acquire(sizeof(float) * projected_floats);
    scratch_ = pool_.Acquire(sizeof(float) * threads * scratch_floats);
    workers_.scratch = MatrixIn(scratch_, threads, scratch_floats);
    const size_t groups = quantised_inputs / kGroupElements;
    input_groups_ = pool_.Acquire(sizeof(InputGroup) * groups);
    workers_.input_groups = {input_groups_.data<InputGroup>(), groups};
  }

  void Upload(void* to, std::span<const std::byte> host) override {
    std::ranges::copy(host, static_cast<std::byte*>(to));
  }
  void StartDownload(std::span<std::byte> host, const void* from) override {
    std::copy_n(static_cast<const std::byte*>(from), host.size(), host.begin());
  }
  void FinishDownloads() override {}
  void Copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  void Replay(int64_t /*shape_key*/, const std::function<void()>& ops) override { ops(); }

  void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
             Residual& residual) override {
    cpu::Embed(workers_, table, tokens, sampled, scale, residual.stream);
  }

  void Blend(const float* table, const RowBlend* blends, Matrix output) override {
    workers_.ForEachRow(output.rows, [&](int row) {
      std::fill_n(output.row<float>(row), output.cols, 0.0F);
      for (const auto [source, weight] : blends[row].terms) {
        AddScaled(table + int64_t{source} * output.cols, weight, output.cols, output.row<float>(row));
      }
    });
  }

  void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, const HeadTransform& transform,
                        const StepView& step, const PagedKv& kv, Matrix queries) override {
    RopeStore(workers_, NormLinear(residual.stream, norm, qkv), transform, step, kv, queries);
  }

  void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                      Matrix output) override {
    Attend(workers_, queries, kv, settings, step, row_spans_, output);
    if (queries.cols == output.cols) return;
    workers_.ForEachRow(output.rows, [&](int row) {
      MultiplyBySigmoid(queries.row<float>(row) + output.cols, output.cols, output.row<float>(row));
    });
  }

  void NormDeltaNet(Residual& residual, NormWeights norm, const DeltaNet& net, const LayerStates& states,
                    Matrix output) override {
    const Matrix projected = NormLinear(residual.stream, norm, {net.projection});
    const Matrix rates = MatrixIn(rates_, output.rows, net.rates->outputs);
    MatMul(workers_, MatrixIn(normalised_, output.rows, residual.stream.cols), {net.rates}, Product::kStore, rates);
    Recur(workers_, net, states, projected, rates, output);
  }

  void LinearAdd(Matrix input, Linear linear, Joining joining, Residual& residual) override {
    if (joining.only_adds()) return MatMul(workers_, input, linear, Product::kAdd, residual.stream);
    const Matrix product = MatrixIn(normalised_, input.rows, residual.stream.cols);
    MatMul(workers_, input, linear, Product::kStore, product);
    Join(product, joining, residual.stream);
  }

  void Settle(Residual& /*residual*/) override {}

  void Join(Matrix branch, Joining joining, Matrix sums) override {
    Normalise(workers_, branch, nullptr, joining, sums);
  }

  void NormGatedLinear(Residual& residual, NormWeights norm, Linear gate_up, Gating gating, Matrix output) override {
    GatedActivation(workers_, NormLinear(residual.stream, norm, gate_up), gating, output);
  }

  void NormExpertsAdd(Residual& residual, NormWeights norm, const Experts& experts, Joining joining,
                      Matrix sums) override {
    const bool router_has_norm = experts.router_norm.scale != nullptr;
    Matrix normalised = Normalised(residual.stream, router_has_norm ? experts.router_norm : norm);
    experts_.Route(workers_, normalised, experts);
    if (router_has_norm) normalised = Normalised(residual.stream, norm);
    if (joining.only_adds()) return experts_.Add(workers_, normalised, experts, sums);
    const Matrix branch = MatrixIn(projected_, sums.rows, sums.cols);
    std::fill_n(branch.row<float>(0), int64_t{branch.rows} * branch.cols, 0.0F);
    experts_.Add(workers_, normalised, experts, branch);
    Join(branch, joining, sums);
  }

  void NormProject(Residual& residual, const int32_t* picked_rows, NormWeights norm, const Weight& weight,
                   float soft_cap, Matrix output) override {
    const Matrix normalised = MatrixIn(normalised_, output.rows, weight.inputs);
    Normalise(workers_, residual.stream, picked_rows, {norm, /*kept=*/0}, normalised);
    MatMul(workers_, normalised, {.weight = &weight}, Product::kStore, output);
    if (soft_cap != 0) SoftCap(workers_, soft_cap, output);
  }

  [[nodiscard]] size_t Conv2dWorkspaceBytes(const ConvShape& shape, DType /*dtype*/) const override {
    return sizeof(float) * workers_.threads.threads() * Conv2dFloatsPerThread(shape);
  }

  void Conv2d(const Convolution& convolution) override { cpu::Conv2d(workers_.threads, convolution); }

  void Sample(Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens, SampleLogprobs* logprobs,
              TokenLogprob* probes) override {
    Require(SampleScratchFloats(logits.cols) <= workers_.scratch.cols, "the vocabulary is within the reserved limits");
    cpu::Sample(workers_, logits, rows, seen, tokens, logprobs, probes);
  }

 private:
  // The results of these two are in the workspaces.
  Matrix Normalised(Matrix input, NormWeights norm) {
    const Matrix normalised = MatrixIn(normalised_, input.rows, input.cols);
    Normalise(workers_, input, nullptr, {norm, /*kept=*/0}, normalised);
    return normalised;
  }

  Matrix NormLinear(Matrix input, NormWeights norm, Linear linear) {
    const Matrix projected = MatrixIn(projected_, input.rows, linear.weight->outputs);
    MatMul(workers_, Normalised(input, norm), linear, Product::kStore, projected);
    return projected;
  }

  BufferPool pool_;
  Workers workers_;
  Buffer normalised_;  // [rows, hidden]
  Buffer projected_;   // [rows, QKV, or gate and up, or the experts' sum]
  Buffer rates_;       // [rows, DeltaNet's b and a]
  ExpertMixer experts_;
  Buffer scratch_;
  Buffer input_groups_;
  std::vector<RowRange> row_spans_;
};

}  // namespace
}  // namespace rote::cpu

namespace rote {

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads > 0 ? threads : cpu::UsableCores(cpu::AllowedCpus()));
}

}  // namespace rote
