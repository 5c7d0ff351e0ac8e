#include "kernels/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <vector>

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

Matrix MatrixIn(const Buffer& workspace, int rows, int cols) {
  Require(sizeof(float) * rows * cols <= workspace.bytes(), "the work is within the reserved limits");
  return {.data = workspace.data(), .dtype = DType::kF32, .rows = rows, .cols = cols};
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

  std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType /*activations*/) override {
    auto weight = std::make_unique<CpuWeight>();
    weight->parts.assign(parts.begin(), parts.end());
    weight->inputs = parts.front().cols;
    for (const HostMatrix& part : parts) {
      Require(part.cols == weight->inputs, "a weight's parts have equal widths");
      weight->outputs += part.rows;
    }
    return weight;
  }

  void Reserve(const WorkLimits& limits) override {
    const int threads = workers_.threads.threads();
    const int scratch_floats = RoundUp(std::max(MatMulScratchFloats(), SampleScratchFloats(limits.vocab)), 16);
    normalised_ = pool_.Acquire(sizeof(float) * std::max(limits.rows, limits.sampled_rows) * limits.hidden);
    projected_ = pool_.Acquire(sizeof(float) * limits.rows * std::max(limits.heads.qkv_width(), 2 * limits.ffn));
    scratch_ = pool_.Acquire(sizeof(float) * threads * scratch_floats);
    workers_.scratch = MatrixIn(scratch_, threads, scratch_floats);
    row_spans_.reserve(limits.rows);
  }

  void Upload(void* to, std::span<const std::byte> host) override {
    std::ranges::copy(host, static_cast<std::byte*>(to));
  }
  void StartDownload(std::span<std::byte> host, const void* from) override {
    std::copy_n(static_cast<const std::byte*>(from), host.size(), host.begin());
  }
  void FinishDownloads() override {}

  void Replay(int64_t /*shape_key*/, const std::function<void()>& ops) override { ops(); }

  void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, Residual& residual) override {
    cpu::Embed(workers_, table, tokens, sampled, residual.stream);
  }

  void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, RopeTable rope, const StepView& step,
                        const PagedKv& kv, Matrix queries) override {
    RopeStore(workers_, NormLinear(residual.stream, norm, qkv), rope, step, kv, queries);
  }

  void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                      Matrix output) override {
    Attend(workers_, queries, kv, settings, step, row_spans_, output);
  }

  void LinearAdd(Matrix input, Linear linear, Residual& residual) override {
    MatMul(workers_, input, linear, Product::kAdd, residual.stream);
  }

  void NormGatedLinear(Residual& residual, NormWeights norm, Linear gate_up, Matrix output) override {
    GatedActivation(workers_, NormLinear(residual.stream, norm, gate_up), output);
  }

  void NormProject(Residual& residual, const int32_t* picked_rows, NormWeights norm, const Weight& head,
                   Matrix logits) override {
    const Matrix normalised = MatrixIn(normalised_, logits.rows, residual.stream.cols);
    Normalise(workers_, residual.stream, picked_rows, norm, normalised);
    MatMul(workers_, normalised, {.weight = &head}, Product::kStore, logits);
  }

  void Sample(Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
              SampleLogprobs* logprobs) override {
    Require(SampleScratchFloats(logits.cols) <= workers_.scratch.cols, "the vocabulary is within the reserved limits");
    cpu::Sample(workers_, logits, rows, seen, tokens, logprobs);
  }

 private:
  // The result is in the workspace.
  Matrix NormLinear(Matrix input, NormWeights norm, Linear linear) {
    const Matrix normalised = MatrixIn(normalised_, input.rows, input.cols);
    const Matrix projected = MatrixIn(projected_, input.rows, linear.weight->outputs);
    Normalise(workers_, input, nullptr, norm, normalised);
    MatMul(workers_, normalised, linear, Product::kStore, projected);
    return projected;
  }

  BufferPool pool_;
  Workers workers_;
  Buffer normalised_;  // [rows, hidden]
  Buffer projected_;   // [rows, QKV or gate and up]
  Buffer scratch_;
  std::vector<RowRange> row_spans_;
};

}  // namespace
}  // namespace rote::cpu

namespace rote {

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads > 0 ? threads : cpu::UsableCores(cpu::AllowedCpus()));
}

}  // namespace rote
