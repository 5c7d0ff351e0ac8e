#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/linear/products.cuh"
#include "kernels/cuda/ops/conv2d.cuh"
#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/graphs.cuh"
#include "kernels/error.h"

namespace rote {
namespace cuda {
namespace {

// An NVTX range, under which Nsight shows an op's kernels. It costs a null check when no profiler is attached.
struct ProfilerRange {
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

BufferPool::Allocator DeviceAllocator() {
  const auto allocate = [](size_t bytes) {
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status != cudaErrorMemoryAllocation) Check(status, "allocating memory");
    return block;
  };
  return {.allocate = allocate, .release = [](void* block, size_t) { cudaFree(block); }};
}

// Chooses, for each op, between one fused kernel (few rows) and separate kernels around a matmul.
class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, std::string name) : name_(std::move(name)), stream_(device) {}
  // Queued copies still use the staging buffers.
  ~CudaBackend() override { cudaStreamSynchronize(stream_.handle()); }

  DeviceInfo Info() const override {
    DeviceInfo info{.kind = "cuda", .name = name_ + ", cuBLAS " + CublasVersion(), .queues_work = true};
    if (!stream_.card().limit.empty()) info.name += ", " + stream_.card().limit;
    Check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "asking the device");
    return info;
  }

  BufferPool& pool() override { return pool_; }

  DType ActivationType(DType weights) const override { return IsQuantised(weights) ? DType::kBF16 : weights; }

  std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType activations, WeightUse use) override {
    return LoadWeight(stream_.card(), pool_, transfers_, parts, activations, use);
  }

  void Reserve(std::span<const WorkLimits> stacks) override {
    graphs_ = {};
    for (const WorkLimits& limits : stacks) {
      const size_t rows = RoundUp(limits.rows, kRowTile);
      const size_t widest = std::max(limits.heads.qkv_width(), 2 * limits.ffn);
      Grow(pool_, product_, SizeOf(limits.activations) * rows * widest);
      Grow(pool_, addend_, sizeof(float) * rows * limits.hidden);
      products_.Reserve(pool_, limits);
      if (limits.general_attention || !HasFusedAttention(limits.activations, limits.heads.head_dim)) {
        general_attention_.Reserve(pool_, limits.heads);
      }
    }
    always_general_ = stacks.front().general_attention;
    ReserveDecodeAttention(stacks);
  }

  void Upload(void* to, std::span<const std::byte> host) override { transfers_.Upload(to, host); }
  void StartDownload(std::span<std::byte> host, const void* from) override { transfers_.StartDownload(host, from); }
  void FinishDownloads() override { transfers_.FinishDownloads(); }
  void Copy(void* to, const void* from, size_t bytes) override {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_.handle()), "copying");
    stream_.Fence();
  }

  void Replay(int64_t shape_key, const std::function<void()>& ops) override {
    const ProfilerRange range(__func__);
    may_replay_ ? graphs_.Replay(stream_, shape_key, ops) : ops();
  }

  void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
             Residual& residual) override {
    const ProfilerRange range(__func__);
    cuda::Embed(stream_, table, tokens, sampled, scale, residual.stream);
    residual.addend = residual.addend_bias = nullptr;
  }

  void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, const HeadTransform& transform,
                        const StepView& step, const PagedKv& kv, Matrix queries) override {
    const ProfilerRange range(__func__);
    const CudaWeight& weight = Own(*qkv.weight);
    QkvTargets targets{qkv.bias, transform.cos_sin, step.rows, step.pages, kv, queries.data};
    const bool has_head_norm = transform.query_norm.scale != nullptr;
    // With more rows, finding each one's place costs more than a kernel of its own.
    constexpr int kMostFusedRows = 32;
    const ProductInput input(residual, norm);
    if (!has_head_norm && queries.rows <= kMostFusedRows && 2 * weight.view.pairs.distance == kv.shape.head_dim &&
        products_.CanFuse(input, weight)) {
      return products_.Fuse(input, weight, targets);
    }
    const Matrix product = Multiply(input, weight);
    if (has_head_norm) HeadNorm(stream_, product, std::exchange(targets.bias, nullptr), transform, kv.shape);
    RopeStore(stream_, product, targets);
  }

  void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                      Matrix output) override {
    const ProfilerRange range(__func__);
    const AttentionCall call{queries, kv, settings, step.rows, step.pages, output.data};
    if (always_general_ || !HasFusedAttention(queries.dtype, kv.shape.head_dim)) {
      return general_attention_.Run(stream_, cublas_, call, step.host_rows);
    }
    if (step.generated_rows > 0) decode_attention_->Run(stream_, call, step.generated_rows);
    if (!step.host_prompt_chunks.empty()) PromptAttention(stream_, call, step);
  }

  void LinearAdd(Matrix input, Linear linear, NormWeights post_norm, Residual& residual) override {
    const ProfilerRange range(__func__);
    Require(residual.addend == nullptr, "a norm comes between two sums");
    const CudaWeight& weight = Own(*linear.weight);
    const ProductInput rows(input, residual.generated_rows);
    if (post_norm.scale == nullptr && products_.CanFuse(rows, weight)) {
      return products_.Fuse(rows, weight, PlainTargets{residual.stream, linear.bias, /*add=*/true});
    }
    if (post_norm.scale == nullptr && linear.bias == nullptr && products_.CanAccumulate(weight)) {
      return products_.Multiply(rows, weight, residual.stream, /*accumulate=*/true);
    }
    const Matrix addend{addend_.data(), DType::kF32, input.rows, weight.outputs};
    products_.Multiply(rows, weight, addend);
    if (post_norm.scale != nullptr) PostNorm(stream_, addend, std::exchange(linear.bias, nullptr), post_norm);
    residual.addend = addend_.data<float>();
    residual.addend_bias = linear.bias;
  }

  void NormGatedLinear(Residual& residual, NormWeights norm, Linear gate_up, Activation activation,
                       Matrix output) override {
    const ProfilerRange range(__func__);
    const CudaWeight& weight = Own(*gate_up.weight);
    const GatedTargets targets{gate_up.bias, activation, output};
    const ProductInput input(residual, norm);
    const bool pairs_gates = weight.outputs == 2 * output.cols && weight.view.pairs.distance == output.cols;
    if (pairs_gates && products_.CanFuse(input, weight)) return products_.Fuse(input, weight, targets);
    GatedActivation(stream_, Multiply(input, weight), targets);
  }

  // A model that needs these two, or gated heads, is refused before it is loaded.
  void NormDeltaNet(Residual&, NormWeights, const DeltaNet&, const LayerStates&, Matrix) override {
    Require(false, "recurrent layers run on the CPU");
  }
  void NormExpertsAdd(Residual&, NormWeights, const Experts&) override { Require(false, "experts run on the CPU"); }

  void NormProject(Residual& residual, const int32_t* picked_rows, NormWeights norm, const Weight& projection,
                   float soft_cap, Matrix output) override {
    const ProfilerRange range(__func__);
    const CudaWeight& weight = Own(projection);
    const int joined_rows = weight.inputs / residual.stream.cols;
    const Matrix picked =
        products_.Normalise(residual, picked_rows, output.rows * joined_rows, norm, weight.activations);
    const Matrix joined{picked.data, picked.dtype, output.rows, weight.inputs};
    products_.Multiply({joined, /*generated=*/output.rows}, weight, output);
    if (soft_cap != 0) SoftCap(stream_, output, soft_cap);
  }

  size_t Conv2dWorkspaceBytes(const ConvShape& shape, DType dtype) const override {
    return cuda::Conv2dWorkspaceBytes(shape, dtype);
  }
  void Conv2d(const Convolution& convolution) override {
    const ProfilerRange range(__func__);
    cuda::Conv2d(stream_, convolution, Own(*convolution.filters.weight).row_major().data);
  }

  void Sample(Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens, SampleLogprobs* logprobs,
              TokenLogprob* probes) override {
    const ProfilerRange range(__func__);
    cuda::Sample(stream_, logits, rows, seen, tokens, logprobs, probes);
  }

 private:
  void ReserveDecodeAttention(std::span<const WorkLimits> stacks) {
    HeadShape largest;
    int rows = 0;
    may_replay_ = !always_general_;
    for (const WorkLimits& limits : stacks) {
      if (limits.generated_rows == 0) continue;
      if (always_general_ || !HasFusedAttention(limits.activations, limits.heads.head_dim)) {
        may_replay_ = false;
        continue;
      }
      largest.heads = std::max(largest.heads, limits.heads.heads);
      largest.head_dim = std::max(largest.head_dim, limits.heads.head_dim);
      rows = std::max(rows, limits.generated_rows);
    }
    decode_attention_.reset();
    if (rows > 0) decode_attention_.emplace(stream_, pool_, largest, rows);
  }

  // Into a workspace.
  Matrix Multiply(const ProductInput& input, const CudaWeight& weight) {
    const Matrix product{product_.data(), weight.activations, input.matrix.rows, weight.outputs};
    products_.Multiply(input, weight, product);
    return product;
  }

  std::string name_;
  Stream stream_;
  Cublas cublas_{stream_};
  Transfers transfers_{stream_};
  BufferPool pool_{DeviceAllocator()};
  Graphs graphs_;
  Products products_{stream_, cublas_};
  Buffer product_;
  Buffer addend_;
  bool always_general_ = false;
  bool may_replay_ = false;  // No generated row takes the general path.
  std::optional<DecodeAttention> decode_attention_;
  GeneralAttention general_attention_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> MakeCudaBackend(int device) {
  const CudaSurvey survey = SurveyCudaDevices();
  const std::string refusal = "cannot use cuda:" + std::to_string(device) + ": ";
  if (survey.devices.empty()) throw SystemError(refusal + survey.problem);
  if (device >= std::ssize(survey.devices)) {
    throw SystemError(refusal + "the last device is cuda:" + std::to_string(survey.devices.size() - 1));
  }
  if (!survey.devices[device].problem.empty()) throw SystemError(refusal + survey.devices[device].problem);
  return std::make_unique<cuda::CudaBackend>(device, survey.devices[device].name);
}

}  // namespace rote
