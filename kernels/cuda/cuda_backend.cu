#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/cublas.cuh"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/fused_linear.cuh"
#include "kernels/cuda/graphs.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/transfers.cuh"
#include "kernels/error.h"

namespace rote {
namespace cuda {
namespace {

struct CudaWeight : Weight {
  Buffer memory;
  Matrix matrix;
};

Matrix MatrixOf(const Weight& weight) { return static_cast<const CudaWeight&>(weight).matrix; }

BufferPool::Allocator DeviceAllocator() {
  const auto allocate = [](size_t bytes) {
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status != cudaErrorMemoryAllocation) Check(status, "allocating memory");
    return block;
  };
  return {.allocate = allocate, .release = [](void* block, size_t) { cudaFree(block); }};
}

// Chooses, for each op, between one fused kernel (few rows) and separate kernels around cuBLAS.
class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, std::string name) : name_(std::move(name)), stream_(device) {}
  // Queued copies still use the staging buffers.
  ~CudaBackend() override { cudaStreamSynchronize(stream_.handle()); }

  DeviceInfo Info() const override {
    DeviceInfo info{.kind = "cuda", .name = name_, .queues_work = true};
    MakeCurrent();
    Check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "asking the device");
    return info;
  }

  BufferPool& pool() override {
    MakeCurrent();
    return pool_;
  }

  DType ActivationType(DType weights) const override { return weights; }

  std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType activations) override {
    auto weight = std::make_unique<CudaWeight>();
    weight->inputs = parts.front().cols;
    for (const HostMatrix& part : parts) weight->outputs += part.rows;
    weight->memory = pool().Acquire(SizeOf(activations) * weight->outputs * weight->inputs);
    weight->matrix = {weight->memory.data(), activations, weight->outputs, weight->inputs};
    transfers_.UploadWeight(weight->memory.data(), activations, parts);
    return weight;
  }

  void Reserve(const WorkLimits& limits) override {
    const size_t rows = RoundUp(std::max(limits.rows, limits.sampled_rows), kRowTile);
    const size_t element = SizeOf(limits.activations);
    graphs_ = {};
    normalised_ = pool().Acquire(element * rows * limits.hidden);
    product_ = pool_.Acquire(element * rows * std::max(limits.heads.qkv_width(), 2 * limits.ffn));
    addend_ = pool_.Acquire(sizeof(float) * rows * limits.hidden);
    general_attention_.reset();
    decode_attention_.reset();
    if (limits.general_attention || !HasFusedAttention(limits.activations, limits.heads.head_dim)) {
      general_attention_.emplace(pool_, limits.heads);
    } else {
      decode_attention_.emplace(stream_, pool_, limits.heads, limits.generated_rows);
    }
  }

  void Upload(void* to, std::span<const std::byte> host) override { transfers_.Upload(to, host); }
  void StartDownload(std::span<std::byte> host, const void* from) override { transfers_.StartDownload(host, from); }
  void FinishDownloads() override { transfers_.FinishDownloads(); }

  void Replay(int64_t shape_key, const std::function<void()>& ops) override {
    general_attention_ ? ops() : graphs_.Replay(stream_, shape_key, ops);
  }

  void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, Residual& residual) override {
    cuda::Embed(stream_, MatrixOf(table), tokens, sampled, residual.stream);
    residual = {.stream = residual.stream};
  }

  void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, RopeTable rope, const StepView& step,
                        const PagedKv& kv, Matrix queries) override {
    const Matrix weight = MatrixOf(*qkv.weight);
    const QkvTargets targets{qkv.bias, rope, step.rows, step.pages, kv, queries.data};
    if (Fuses(queries.rows, weight) && kv.shape.head_dim % 16 == 0) {
      FusedLinearRopeStore(stream_, FusedNorm(residual, norm, weight), weight, targets);
    } else {
      RopeStore(stream_, NormAndMultiply(residual, norm, weight), targets);
    }
  }

  void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                      Matrix output) override {
    const AttentionCall call{queries, kv, settings, step.rows, step.pages, output.data};
    if (general_attention_) return general_attention_->Run(stream_, cublas_, call, step.host_rows);
    if (step.generated_rows > 0) decode_attention_->Run(stream_, call, step.generated_rows);
    if (!step.host_prompt_chunks.empty()) PromptAttention(stream_, call, step);
  }

  void LinearAdd(Matrix input, Linear linear, Residual& residual) override {
    Require(residual.addend == nullptr, "a norm comes between two sums");
    const Matrix weight = MatrixOf(*linear.weight);
    if (Fuses(input.rows, weight)) {
      return FusedLinearFloat(stream_, {.matrix = input}, weight, linear.bias, residual.stream, /*add=*/true);
    }
    cublas_.MultiplyRows(input, weight, {addend_.data(), DType::kF32, input.rows, weight.rows});
    residual.addend = addend_.data<float>();
    residual.addend_bias = linear.bias;
  }

  void NormGatedLinear(Residual& residual, NormWeights norm, Linear gate_up, Matrix output) override {
    const Matrix weight = MatrixOf(*gate_up.weight);
    if (Fuses(output.rows, weight)) {
      FusedLinearGated(stream_, FusedNorm(residual, norm, weight), weight, gate_up.bias, output);
    } else {
      GatedActivation(stream_, NormAndMultiply(residual, norm, weight), gate_up.bias, output);
    }
  }

  void NormProject(Residual& residual, const int32_t* picked_rows, NormWeights norm, const Weight& head,
                  Matrix logits) override {
    const Matrix weight = MatrixOf(head);
    // The head has so many tiles that repeating the norm in each would cost more than a launch.
    const Matrix input = Norm(residual, picked_rows, logits.rows, norm, weight);
    if (Fuses(logits.rows, weight)) {
      FusedLinearFloat(stream_, {.matrix = input}, weight, nullptr, logits, /*add=*/false);
    } else {
      cublas_.MultiplyRows(input, weight, logits);
    }
  }

  void Sample(Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
              SampleLogprobs* logprobs) override {
    cuda::Sample(stream_, logits, rows, seen, tokens, logprobs);
  }

 private:
  // The back end may be used on another thread than the one that made it. Every use starts with Info or the pool.
  void MakeCurrent() const { Check(cudaSetDevice(stream_.device()), "opening the device"); }

  bool Fuses(int rows, Matrix weight) const {
    return cublas_.SumsInOrder(weight) && SuitsFusedLinear(rows, weight.cols);
  }

  Matrix Norm(Residual& residual, const int32_t* picked_rows, int rows, NormWeights norm, Matrix weight) {
    const Matrix output{normalised_.data(), weight.dtype, rows, weight.cols};
    AddRmsNorm(stream_, residual, picked_rows, norm, output);
    residual = {.stream = residual.stream};
    return output;
  }

  // Every block of a fused kernel repeats its norm, which pays for one row with no sum pending.
  FusedInput FusedNorm(Residual& residual, NormWeights norm, Matrix weight) {
    const int rows = residual.stream.rows;
    if (rows == 1 && residual.addend == nullptr) return {.matrix = residual.stream, .norm = norm};
    return {.matrix = Norm(residual, nullptr, rows, norm, weight)};
  }

  Matrix NormAndMultiply(Residual& residual, NormWeights norm, Matrix weight) {
    const Matrix product{product_.data(), weight.dtype, residual.stream.rows, weight.rows};
    cublas_.MultiplyRows(Norm(residual, nullptr, product.rows, norm, weight), weight, product);
    return product;
  }

  std::string name_;
  Stream stream_;
  Cublas cublas_{stream_};
  Transfers transfers_{stream_};
  BufferPool pool_{DeviceAllocator()};
  Graphs graphs_;
  Buffer normalised_;
  Buffer product_;
  Buffer addend_;
  std::optional<DecodeAttention> decode_attention_;
  std::optional<GeneralAttention> general_attention_;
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
