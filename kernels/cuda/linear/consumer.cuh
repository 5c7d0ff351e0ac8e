#ifndef ROTE_KERNELS_CUDA_LINEAR_CONSUMER_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_CONSUMER_CUH_

#include "kernels/cuda/linear/producer.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

// The half of the pipelined matmul that multiplies. A warp's 16 weight rows are the tensor cores' first operand, in
// registers, and the tokens are the second. Lane (g, t) sums pair g for tokens 2t and 2t + 1 of every eight.
namespace rote::cuda {

// T is the activation type.
template <typename T, Storage kStorage, int kTokens, bool kWgmma>
class Consumer {
 public:
  __device__ Consumer(const PipelineJob& job, Barriers& barriers, const std::byte* ring, int warp)
      : job_(job), plan_(job.plan), barriers_(barriers), ring_(ring), warp_(warp) {}

  // Reads what the epilogue needs and no kernel writes.
  __device__ __forceinline__ void StartTile() {
    const Epilogue& epilogue = job_.epilogue;
    pair_ = at_.first_pair(plan_, warp_) + lane() / 4;
    is_inside_ = 2 * at_.first_pair(plan_, warp_) < job_.weight.rows;
    first_token_ = at_.first_token(plan_) + lane() % 4 * 2;
    const int2 bands = BandsOf(job_, at_.first_pair(plan_, warp_));
    rows_ = {min(bands.x + lane() / 4, job_.weight.rows - 1), min(bands.y + lane() / 4, job_.weight.rows - 1)};
    if (epilogue.bias != nullptr) biases_ = {epilogue.bias[rows_.x], epilogue.bias[rows_.y]};
    if constexpr (kStorage == Storage::kFp8Rows) units_ = {job_.weight.scales[rows_.x], job_.weight.scales[rows_.y]};
    if constexpr (kTokens <= kMaxRopeTokens) {
      if (epilogue.kind != Epilogue::Kind::kRopeStore || !is_inside_) return;
#pragma unroll
      for (int i = 0; i < kTokens / 4; ++i) {
        if (Token(i) < job_.input.rows) rope_targets_[i] = epilogue.Locate<T>(Token(i), pair_);
      }
    }
  }

  // After StartTile. `raw_scale` is that of a raw token.
  __device__ __forceinline__ void Run(float raw_scale) {
    while (true) {
      if constexpr (kStorage == Storage::kPacked) {
        const PackedSegment& segment = job_.weight.packed.Of(rows_.x);
        WithLayout(__shfl_sync(kWholeWarp, segment.layout, 0),
                   [&](auto layout) { MultiplyPacked<PackedPiece<decltype(layout)::value>>(segment.levels); });
      } else {
        MultiplyRowMajor();
      }
      FinishTile(raw_scale);
      if (at_.tile >= plan_.tiles) return;
      StartTile();
    }
  }

 private:
  static constexpr bool kIsFp8 = kStorage == Storage::kFp8Rows || kStorage == Storage::kFp8Blocks;
  static constexpr int kPanelSteps = 4;
  using Operand = std::conditional_t<kIsFp8, __nv_fp8_e4m3, T>;
  using Sums = float[kTokens / 8][4];
  using Fragments = uint32_t[kPanelSteps][4];

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ int Token(int i) const { return first_token_ + i / 2 * 8 + i % 2; }
  __device__ bool has_raw_token() const { return kTokens == 8 && job_.raw_token.data != nullptr; }
  __device__ int panel_stride() const { return has_raw_token() ? kPanelBytes : kTokens * kPanelBytes; }

  // Calls multiply(the warp's first band, the input's first panel, the number of pieces) for each stage of the tile.
  template <int kPiecePanels, typename Multiply>
  __device__ __forceinline__ void ForEachStage(const Multiply& multiply) {
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) sums_[i / 4][i % 4] = 0;
    if constexpr (kWgmma) Pin(sums_);
    do {
      const std::byte* stage = ring_ + at_.stage * plan_.stage_bytes;
      const std::byte* weights = stage + plan_.input_bytes + 2 * warp_ * plan_.band_bytes;
      const std::byte* input =
          has_raw_token() ? ring_ + plan_.stages * plan_.stage_bytes + at_.piece * kPiecePanels * kPanelBytes : stage;
      barriers_.filled[at_.stage].Wait(at_.lap);
      multiply(weights, input, at_.count(plan_));
      barriers_.drained[at_.stage].Arrive();
    } while (at_.Advance(plan_));
    if constexpr (kWgmma) Pin(sums_);
  }

  // One panel is decoded while the one before is multiplied. No wgmma runs across a turn of the loop, or the assembler
  // would make each of them wait for the last.
  template <typename Piece>
  __device__ __forceinline__ void MultiplyPacked(uint4 levels) {
    using Bands = Piece[2];
    const auto decode = [&](const Bands& bands, int panel, Fragments& decoded) {
#pragma unroll
      for (int i = 0; i < 4 * kPanelSteps; ++i)
        decoded[i / 4][i % 4] = bands[i % 2].Decode(panel * kPanelSteps + i / 4, i / 2 % 2, levels);
    };
    ForEachStage<2>([&](const std::byte* weights, const std::byte* input, int count) {
      Bands bands = {{weights, lane()}, {weights + plan_.band_bytes, lane()}};
      Fragments first, second;
      decode(bands, 0, first);
#pragma unroll 1
      do {
        MultiplyPanel<true>(sums_, first, input);
        decode(bands, 1, second);
        if (--count > 0) weights += Piece::kBytes;
        bands[0] = {weights, lane()};
        bands[1] = {weights + plan_.band_bytes, lane()};
        MultiplyPanel<true>(sums_, second, input + panel_stride());
        input += 2 * panel_stride();
        if constexpr (kWgmma) WaitForWarpgroupMmas<1>();
        decode(bands, 0, first);
        if constexpr (kWgmma) Pin(first), WaitForWarpgroupMmas<0>();
      } while (count > 0);
    });
  }

  __device__ __forceinline__ void MultiplyRowMajor() {
    const int band_offset = lane() / 8 % 2 * plan_.band_bytes;
    ForEachStage<1>([&](const std::byte* weights, const std::byte* input, int count) {
#pragma unroll(kWgmma || kTokens > 16 ? 1 : 4)
      for (int piece = 0; piece < count; ++piece, weights += kBandRows * kPanelBytes, input += panel_stride()) {
        Fragments loaded;
#pragma unroll
        for (int step = 0; step < kPanelSteps; ++step)
          LoadMatrices(loaded[step], weights + band_offset + SwizzledChunk(lane() % 8, 2 * step + lane() / 16));
        if constexpr (kStorage == Storage::kFp8Blocks) {
          const float* scales = job_.weight.scales + at_.piece + piece;
          const float2 scale{__ldg(scales + rows_.x * plan_.pieces), __ldg(scales + rows_.y * plan_.pieces)};
          Sums block = {};
          MultiplyPanel<false>(block, loaded, input);
          if constexpr (kWgmma) WaitForWarpgroupMmas<0>(), Pin(block);
#pragma unroll
          for (int i = 0; i < kTokens / 2; ++i)
            sums_[i / 4][i % 4] = fmaf(block[i / 4][i % 4], i % 4 < 2 ? scale.x : scale.y, sums_[i / 4][i % 4]);
        } else {
          MultiplyPanel<true>(sums_, loaded, input);
          if constexpr (kWgmma) WaitForWarpgroupMmas<0>();
        }
      }
    });
  }

  template <bool kAdds>
  __device__ __forceinline__ void MultiplyPanel(Sums& sums, Fragments& weights, const std::byte* panel) const {
    if constexpr (kWgmma) {
      const uint64_t tokens =
          has_raw_token() ? OneRowOperand(SharedAddress(panel)) : SwizzledOperand(SharedAddress(panel));
      Pin(weights);
      StartWarpgroupMmas([&] {
        StartWarpgroupMma<Operand, kTokens, kAdds>(sums, weights[0], tokens);
#pragma unroll
        for (int step = 1; step < kPanelSteps; ++step)
          StartWarpgroupMma<Operand, kTokens>(sums, weights[step], tokens + 2 * step);
      });
    } else {
      const int token = has_raw_token() ? 0 : lane() % 8;
#pragma unroll
      for (int step = 0; step < kPanelSteps; step += 2) {
#pragma unroll
        for (int group = 0; group < kTokens / 8; ++group) {
          uint32_t tokens[4];
          LoadMatrices(tokens, panel + group * 8 * kPanelBytes + SwizzledChunk(token, 2 * step + lane() / 8));
          Mma<Operand>(sums[group], weights[step], tokens[0], tokens[1]);
          Mma<Operand>(sums[group], weights[step + 1], tokens[2], tokens[3]);
        }
      }
    }
  }

  // Calls finish(i, the pair's sums) for each Token(i) that exists.
  template <typename Finish>
  __device__ __forceinline__ void ForEachToken(const Finish& finish) const {
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      if (Token(i) < job_.input.rows) finish(i, float2{sums_[i / 2][i % 2], sums_[i / 2][2 + i % 2]});
    }
  }

  __device__ __forceinline__ void FinishTile(float raw_scale) {
    const Epilogue& epilogue = job_.epilogue;
    const int2 rows = epilogue.RowsOf(pair_);
    if (!is_inside_) return;
    if constexpr (kStorage != Storage::kDense) {
#pragma unroll
      for (int i = 0; i < kTokens / 4; ++i) {
        const float scale = !kIsFp8           ? kPackedUnit
                            : has_raw_token() ? raw_scale
                                              : job_.input.scales[min(Token(i), job_.input.rows - 1)];
        sums_[i / 2][i % 2] *= scale * units_.x;
        sums_[i / 2][2 + i % 2] *= scale * units_.y;
      }
    }
    if (epilogue.kind == Epilogue::Kind::kGated) {
      ForEachToken([&](int i, float2 sums) { epilogue.Gate<T>(Token(i), pair_, sums, biases_); });
    } else if (epilogue.kind == Epilogue::Kind::kPlain) {
      const Matrix output = epilogue.plain.output;
      const auto store = [&]<typename Element>(Element, const auto& write) {
        ForEachToken([&](int i, float2 sums) {
          Element* to = static_cast<Element*>(output.data) + int64_t{Token(i)} * output.cols + rows.x;
          if (rows.x < output.cols) write(to, sums.x, biases_.x);
          if (rows.y < output.cols) write(to + 8, sums.y, biases_.y);
        });
      };
      if (output.dtype != DType::kF32) {
        store(T{}, [](T* to, float sum, float) { *to = static_cast<T>(sum); });
      } else if (epilogue.plain.add) {
        // Nothing else adds to this element. Unlike a load and a store, it does not make the warp wait.
        store(0.0F, [](float* to, float sum, float bias) {
          asm volatile("red.global.add.f32 [%0], %1;" ::"l"(to), "f"(sum + bias) : "memory");
        });
      } else {
        store(0.0F, [](float* to, float sum, float bias) { *to = sum + bias; });
      }
    } else if constexpr (kTokens <= kMaxRopeTokens) {
      ForEachToken([&](int i, float2 sums) { epilogue.RopeStore(rope_targets_[i], pair_, sums, biases_); });
    }
  }

  const PipelineJob& job_;
  const PipelinePlan& plan_;
  Barriers& barriers_;
  const std::byte* ring_;
  int warp_;
  Cursor at_;
  bool is_inside_ = false;  // Whether the weight has any of the warp's rows.
  int pair_ = 0;
  int first_token_ = 0;
  int2 rows_ = {};  // Of the pair, but within the weight.
  float2 biases_ = {};
  float2 units_ = {1, 1};
  Epilogue::RopeTarget<T> rope_targets_[kTokens <= kMaxRopeTokens ? kTokens / 4 : 1];
  Sums sums_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_CONSUMER_CUH_
