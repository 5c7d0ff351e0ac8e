#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/delta_net/delta_call.cuh"
#include "kernels/cuda/experts/expert_mixer.cuh"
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

// Kernels read this memory over the bus.
BufferPool::Allocator PinnedAllocator() {
  const auto allocate = [](size_t bytes) {
    void* block = nullptr;
    Check(cudaMallocHost(&block, bytes), "pinning host memory for a table");
    return block;
  };
  return {.allocate = allocate, .release = [](void* block, size_t) { cudaFreeHost(block); }};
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
    std::unique_ptr<CudaWeight> weight =
        LoadWeight(stream_.card(), use.stays_on_host ? host_pool_ : pool_, transfers_, parts, activations, use);
    if (weight->cublas_share == CublasShare::kLargeSteps && use.experts == 0 && !use.stays_on_host) {
      cublas_.Expect(weight->row_major(), warmer_);
    }
    // A smaller model is loaded before they all would be.
    constexpr int64_t kSlowBytes = int64_t{3} << 29;
    if (pool_.counters().bytes_in_use > kSlowBytes && !std::exchange(warms_own_kernels_, true)) warmer_.AddOwnKernels();
    return weight;
  }

  void Reserve(std::span<const WorkLimits> stacks) override {
    warmer_.Stop();
    graphs_ = {};
    for (const WorkLimits& limits : stacks) {
      const size_t rows = RoundUp(limits.rows, kRowTile);
      Grow(pool_, addend_, sizeof(float) * rows * limits.hidden);
      products_.Reserve(pool_, limits);
      experts_.Reserve(pool_, limits);
      if (const DeltaShape& delta = limits.delta_net; delta.value_heads > 0) {
        Grow(pool_, rates_, sizeof(float) * rows * 2 * delta.value_heads);
        Grow(pool_, recurrence_, limits.rows * ChunkedRowBytes(delta));
      }
      if (limits.general_attention && limits.heads.heads > 0) general_attention_.Reserve(pool_, limits.heads);
    }
    products_.ExpectWidth(stacks.front().hidden);
    takes_general_path_ = stacks.front().general_attention;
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
    takes_general_path_ ? ops() : graphs_.Replay(stream_, shape_key, ops);
  }

  void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
             Residual& residual) override {
    const ProfilerRange range(__func__);
    cuda::Embed(stream_, table, tokens, sampled, scale, residual.stream);
    residual.addend = residual.addend_bias = nullptr;
  }

  void Blend(const float* table, const RowBlend* blends, Matrix output) override {
    const ProfilerRange range(__func__);
    cuda::Blend(stream_, table, blends, output);
  }

  void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, const HeadTransform& transform,
                        const StepView& step, const PagedKv& kv, Matrix queries) override {
    const ProfilerRange range(__func__);
    const CudaWeight& weight = Own(*qkv.weight);
    const QkvTargets targets{qkv.bias, transform.cos_sin, step.rows, step.pages, kv, queries};
    const ProductInput input(residual, norm);
    if (transform.query_norm.scale != nullptr || queries.cols > kv.shape.query_width()) {
      return NormHeadsRopeStore(stream_, products_.Multiply(input, weight, weight.outputs), transform, targets);
    }
    // With more rows, finding each one's place costs more than a kernel of its own.
    constexpr int kMostFusedRows = 32;
    if (queries.rows <= kMostFusedRows && 2 * weight.view.pairs.distance == kv.shape.head_dim &&
        products_.CanFuse(input, weight)) {
      return products_.Fuse(input, weight, targets);
    }
    RopeStore(stream_, products_.Multiply(input, weight, weight.outputs), targets);
  }

  void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                      Matrix output) override {
    const ProfilerRange range(__func__);
    const AttentionCall call{queries, kv, settings, step.rows, step.pages, output.data, step.bundles.data()};
    if (takes_general_path_) return general_attention_.Run(stream_, cublas_, call, step);
    if (!SuitsTensorCores(queries.dtype, kv.shape.head_dim)) return PlainAttention(stream_, call);
    if (step.generated_rows > 0) decode_attention_->Run(stream_, call, step);
    if (step.host_prompt_chunks.empty()) return;
    PromptAttention(stream_, call, step, decode_attention_ ? decode_attention_->workspace() : SplitWorkspace{});
  }

  void LinearAdd(Matrix input, Linear linear, Joining joining, Residual& residual) override {
    const ProfilerRange range(__func__);
    Require(residual.addend == nullptr, "a norm comes between two sums");
    const CudaWeight& weight = Own(*linear.weight);
    const ProductInput rows(input, residual.generated_rows);
    if (joining.only_adds() && products_.CanFuse(rows, weight)) {
      return products_.Fuse(rows, weight, PlainTargets{residual.stream, linear.bias, /*add=*/true});
    }
    if (joining.only_adds() && linear.bias == nullptr && products_.CanAccumulate(weight)) {
      return products_.Multiply(rows, weight, residual.stream, /*accumulate=*/true);
    }
    const Matrix addend{addend_.data(), DType::kF32, input.rows, weight.outputs};
    products_.Multiply(rows, weight, addend);
    if (!joining.only_adds()) return cuda::Join(stream_, addend, linear.bias, joining, residual.stream);
    residual.addend = addend_.data<float>();
    residual.addend_bias = linear.bias;
  }

  void Settle(Residual& residual) override {
    const ProfilerRange range(__func__);
    if (std::exchange(residual.addend, nullptr) == nullptr) return;
    const Matrix addend{addend_.data(), DType::kF32, residual.stream.rows, residual.stream.cols};
    cuda::Join(stream_, addend, std::exchange(residual.addend_bias, nullptr), {}, residual.stream);
  }

  void Join(Matrix branch, Joining joining, Matrix sums) override {
    const ProfilerRange range(__func__);
    cuda::Join(stream_, branch, nullptr, joining, sums);
  }

  void NormGatedLinear(Residual& residual, NormWeights norm, Linear gate_up, Gating gating, Matrix output) override {
    const ProfilerRange range(__func__);
    products_.Gate({residual, norm}, Own(*gate_up.weight), {gate_up.bias, gating, output});
  }

  void NormDeltaNet(Residual& residual, NormWeights norm, const DeltaNet& net, const LayerStates& states,
                    Matrix output) override {
    const ProfilerRange range(__func__);
    const ProductInput input = products_.ForSeveralWeights(residual, norm, output.dtype);
    const Matrix rates{rates_.data(), DType::kF32, output.rows, net.rates->outputs};
    const Matrix projected =
        products_.Multiply(input.As(Company::kFirst), Own(*net.projection), net.projection->outputs);
    products_.Multiply(input.As(Company::kSecond), Own(*net.rates), rates);
    const DeltaCall call{net, states, projected.data, rates_.data<float>(), output};
    if (output.dtype == DType::kF32) return RecurPlainly(stream_, call, static_cast<int>(states.runs.size()));
    if (states.generated_runs() > 0) RecurPlainly(stream_, call, states.generated_runs());
    if (!states.host_prompt_chunks.empty()) RecurInChunks(stream_, call, recurrence_.data<std::byte>());
  }

  void NormExpertsAdd(Residual& residual, NormWeights norm, const Experts& experts, Joining joining,
                      Matrix sums) override {
    const ProfilerRange range(__func__);
    experts_.Add(residual, norm, experts, joining, sums);
  }

  void NormProject(Residual& residual, const int32_t* picked_rows, NormWeights norm, const Weight& projection,
                   float soft_cap, Matrix output) override {
    const ProfilerRange range(__func__);
    const CudaWeight& weight = Own(projection);
    const Matrix picked = products_.Normalise(residual, picked_rows, output.rows, norm, weight.activations);
    products_.Multiply({picked, /*generated=*/output.rows}, weight, output);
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
    for (const WorkLimits& limits : stacks) {
      if (limits.generated_rows == 0 || limits.heads.heads == 0) continue;
      if (takes_general_path_ || !SuitsTensorCores(limits.activations, limits.heads.head_dim)) continue;
      largest.heads = std::max(largest.heads, limits.heads.heads);
      largest.head_dim = std::max(largest.head_dim, limits.heads.head_dim);
      rows = std::max(rows, limits.generated_rows);
    }
    decode_attention_.reset();
    if (rows > 0) decode_attention_.emplace(stream_, pool_, largest, rows);
  }

  std::string name_;
  Stream stream_;
  Cublas cublas_{stream_};
  Warmer warmer_{stream_.device()};
  bool warms_own_kernels_ = false;
  Transfers transfers_{stream_};
  BufferPool pool_{DeviceAllocator()};
  BufferPool host_pool_{PinnedAllocator()};
  Graphs graphs_;
  Products products_{stream_, cublas_};
  ExpertMixer experts_{stream_, products_};
  Buffer rates_;
  Buffer recurrence_;
  Buffer addend_;
  bool takes_general_path_ = false;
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
