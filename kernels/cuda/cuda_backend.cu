#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/linear/cublas.cuh"
#include "kernels/cuda/linear/fused_linear.cuh"
#include "kernels/cuda/linear/weight.cuh"
#include "kernels/cuda/ops/conv2d.cuh"
#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/graphs.cuh"
#include "kernels/error.h"

namespace rote {
namespace cuda {
namespace {

const CudaWeight& Own(const Weight& weight) { return static_cast<const CudaWeight&>(weight); }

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
    Check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "asking the device");
    return info;
  }

  BufferPool& pool() override { return pool_; }

  DType ActivationType(DType weights) const override {
    if (weights == DType::kFp8) return DType::kBF16;  // Its smallest values would be subnormal in f16.
    return IsQuantised(weights) ? DType::kF16 : weights;
  }

  std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType activations, WeightUse use) override {
    const bool keeps_fp8 = stream_.is_hopper() && activations == DType::kBF16 && use == WeightUse::kProducts;
    return LoadWeight(pool_, transfers_, parts, activations, keeps_fp8);
  }

  void Reserve(std::span<const WorkLimits> stacks) override {
    graphs_ = {};
    for (const WorkLimits& limits : stacks) {
      const size_t rows = RoundUp(limits.rows, kRowTile);
      const size_t picked_rows = size_t{1} * RoundUp(limits.sampled_rows, kRowTile) * limits.joined_rows;
      const size_t element = SizeOf(limits.activations);
      const size_t widest = std::max(limits.heads.qkv_width(), 2 * limits.ffn);
      Grow(pool_, normalised_, element * std::max(rows, picked_rows) * limits.hidden);
      Grow(pool_, product_, element * rows * widest);
      Grow(pool_, addend_, sizeof(float) * rows * limits.hidden);
      if (limits.quantised && limits.activations == DType::kF16) {
        Grow(pool_, dequantised_, element * widest * limits.hidden);
      } else if (limits.quantised) {
        const size_t inputs = std::max({limits.hidden, limits.ffn, limits.heads.query_width()});
        Grow(pool_, fp8_codes_, std::max(rows * inputs, picked_rows * limits.hidden));
        Grow(pool_, fp8_scales_, sizeof(float) * std::max(rows, picked_rows));
      }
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
    const CudaWeight& weight = Own(table);
    if (weight.packed) {
      cuda::Embed(stream_, *weight.packed, tokens, sampled, scale, residual.stream);
    } else {
      cuda::Embed(stream_, weight.matrix, tokens, sampled, scale, residual.stream);
    }
    residual.addend = residual.addend_bias = nullptr;
  }

  void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, const HeadTransform& transform,
                        const StepView& step, const PagedKv& kv, Matrix queries) override {
    const ProfilerRange range(__func__);
    const CudaWeight& weight = Own(*qkv.weight);
    QkvTargets targets{qkv.bias, transform.cos_sin, step.rows, step.pages, kv, queries.data};
    const bool has_head_norm = transform.query_norm.scale != nullptr;
    const bool can_fuse =
        !has_head_norm && kv.shape.head_dim % 16 == 0 && (!weight.fp8 || SuitsFp8Rope(queries.rows, kv.shape.head_dim));
    if (can_fuse && Fuses(residual, weight)) return NormAndFuse(residual, norm, weight, targets);
    const Matrix product = NormAndMultiply(residual, norm, weight);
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
    if (post_norm.scale == nullptr && Fuses(residual, weight)) {
      return Fuse({input}, weight, PlainTargets{residual.stream, linear.bias, /*add=*/true});
    }
    if (post_norm.scale == nullptr && linear.bias == nullptr && !weight.packed && !weight.fp8) {
      return cublas_.MultiplyRows(input, weight.matrix, residual.stream, /*accumulate=*/true);
    }
    const Matrix addend{addend_.data(), DType::kF32, input.rows, weight.outputs};
    Multiply(input, residual.generated_rows, weight, addend);
    if (post_norm.scale != nullptr) PostNorm(stream_, addend, std::exchange(linear.bias, nullptr), post_norm);
    residual.addend = addend_.data<float>();
    residual.addend_bias = linear.bias;
  }

  void NormGatedLinear(Residual& residual, NormWeights norm, Linear gate_up, Activation activation,
                       Matrix output) override {
    const ProfilerRange range(__func__);
    const CudaWeight& weight = Own(*gate_up.weight);
    const GatedTargets targets{gate_up.bias, activation, output};
    // A gate and its up meet in one lane, so they must have one layout.
    const bool can_fuse = weight.outputs == 2 * output.cols && output.cols % 8 == 0 &&
                          (!weight.packed || weight.packed->segment_count == 1);
    if (can_fuse && Fuses(residual, weight)) return NormAndFuse(residual, norm, weight, targets);
    GatedActivation(stream_, NormAndMultiply(residual, norm, weight), targets);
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
    const Matrix picked = Norm(residual, picked_rows, output.rows * joined_rows, norm, weight.matrix.dtype);
    Multiply({picked.data, picked.dtype, output.rows, weight.inputs}, /*generated_rows=*/output.rows, weight, output);
    if (soft_cap != 0) SoftCap(stream_, output, soft_cap);
  }

  size_t Conv2dWorkspaceBytes(const ConvShape& shape, DType dtype) const override {
    return cuda::Conv2dWorkspaceBytes(shape, dtype);
  }
  void Conv2d(const Convolution& convolution) override {
    const ProfilerRange range(__func__);
    cuda::Conv2d(stream_, convolution, Own(*convolution.filters.weight).matrix.data);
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

  bool FusesDense(int rows, const CudaWeight& weight) const {
    return !weight.packed && cublas_.SumsInOrder(weight.matrix) && SuitsFusedLinear(rows, weight.inputs);
  }

  // cuBLAS is faster with many rows, but takes no blocks of scales with a scale for each input row.
  bool FusesFp8(int rows, const Fp8Matrix& weight) const {
    constexpr int kMostRows = 32;
    return rows <= kMostRows || weight.has_blocks || !cublas_.SumsFp8InOrder(weight.rows, weight.cols);
  }

  bool Fuses(const Residual& residual, const CudaWeight& weight) const {
    const int rows = residual.stream.rows;
    if (weight.fp8) return FusesFp8(rows, *weight.fp8);
    return weight.packed ? residual.generated_rows == rows && SuitsFusedPackedLinear(rows, weight.inputs)
                         : FusesDense(rows, weight);
  }

  void Fuse(const FusedInput& input, const CudaWeight& weight, const LinearTargets& targets) {
    if (weight.packed) return PackedLinear(stream_, input, *weight.packed, targets);
    if (weight.fp8 && SuitsRawFp8Input(input.matrix.rows, weight.inputs)) {
      return Fp8Linear(stream_, input, *weight.fp8, targets);
    }
    if (weight.fp8) return Fp8Linear(stream_, Round(input.matrix), *weight.fp8, targets);
    FusedLinear(stream_, input, weight.matrix, targets);
  }

  // Of a packed weight, generated rows meet the packed form and prompt rows a copy in f16.
  void Multiply(Matrix input, int generated_rows, const CudaWeight& weight, Matrix output) {
    if (weight.fp8) return MultiplyFp8(Round(input), *weight.fp8, output);
    if (FusesDense(input.rows, weight)) return Fuse({input}, weight, PlainTargets{output});
    if (!weight.packed) return cublas_.MultiplyRows(input, weight.matrix, output);
    if (generated_rows < input.rows) {
      Dequantise(stream_, *weight.packed, dequantised_.data());
      cublas_.MultiplyRows(input, {dequantised_.data(), DType::kF16, weight.outputs, weight.inputs}, output);
    }
    input.rows = generated_rows;
    if (generated_rows > 0) Fuse({input}, weight, PlainTargets{output});
  }

  void MultiplyFp8(const Fp8Rows& input, const Fp8Matrix& weight, Matrix output) {
    if (FusesFp8(input.count, weight)) return Fp8Linear(stream_, input, weight, PlainTargets{output});
    const Product product{.rows = RoundUp(input.count, 16),
                          .outputs = weight.rows,
                          .inputs = weight.cols,
                          .operand_type = DType::kFp8,
                          .output_type = output.dtype};
    cublas_.Multiply(product, input.codes, weight.codes, output.data, {input.scales, weight.scales});
  }

  Fp8Rows Round(Matrix input) {
    const Fp8Rows rounded{fp8_codes_.data<std::byte>(), fp8_scales_.data<float>(), input.rows};
    RoundToFp8(stream_, input, rounded);
    return rounded;
  }

  Fp8Rows NormAndRound(Residual& residual, NormWeights norm) {
    const Fp8Rows rounded{fp8_codes_.data<std::byte>(), fp8_scales_.data<float>(), residual.stream.rows};
    NormAndRoundToFp8(stream_, residual, norm, rounded);
    residual.addend = residual.addend_bias = nullptr;
    return rounded;
  }

  Matrix Norm(Residual& residual, const int32_t* picked_rows, int rows, NormWeights norm, DType dtype) {
    const Matrix output{normalised_.data(), dtype, rows, residual.stream.cols};
    AddRmsNorm(stream_, residual, picked_rows, norm, output);
    residual.addend = residual.addend_bias = nullptr;
    return output;
  }

  void NormAndFuse(Residual& residual, NormWeights norm, const CudaWeight& weight, const LinearTargets& targets) {
    // Every block would repeat a fused norm, which pays only for one row.
    const int rows = residual.stream.rows;
    const bool suits_norm = weight.fp8 ? SuitsRawFp8Input(rows, weight.inputs) : rows == 1;
    if (suits_norm && residual.addend == nullptr && norm.shift == nullptr) {
      return Fuse({residual.stream, norm}, weight, targets);
    }
    if (weight.fp8) return Fp8Linear(stream_, NormAndRound(residual, norm), *weight.fp8, targets);
    Fuse({Norm(residual, nullptr, rows, norm, weight.matrix.dtype)}, weight, targets);
  }

  Matrix NormAndMultiply(Residual& residual, NormWeights norm, const CudaWeight& weight) {
    const Matrix product{product_.data(), weight.matrix.dtype, residual.stream.rows, weight.outputs};
    if (weight.fp8) {
      MultiplyFp8(NormAndRound(residual, norm), *weight.fp8, product);
    } else {
      Multiply(Norm(residual, nullptr, product.rows, norm, product.dtype), residual.generated_rows, weight, product);
    }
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
  Buffer dequantised_;
  Buffer fp8_codes_;
  Buffer fp8_scales_;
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
