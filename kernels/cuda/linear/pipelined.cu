#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/linear/pipelined.cuh"

namespace rote::cuda {
namespace {

constexpr int kTileRows = 16;         // Of a warp.
constexpr int kBarrierBytes = 1024;   // Static shared memory, up to the ring's alignment.
constexpr int kReservedBytes = 1024;  // What the driver adds to each block's shared memory.

int InputRowBytes(const CudaWeight& weight) { return weight.inputs * (weight.input_form.is_fp8 ? 1 : 2); }

int WidestPiece(const CudaWeight& weight) {
  if (weight.storage != Storage::kPacked) return kBandRows * kPanelBytes;
  const PackedSegments& packed = weight.view.packed;
  return std::ranges::max(std::span(packed.segments, packed.count), {}, &PackedSegment::piece_bytes).piece_bytes;
}

int MostTokens(const CudaWeight& weight, bool uses_wgmma) {
  const int most = weight.storage == Storage::kFp8Blocks ? 64 : 128;
  return uses_wgmma && weight.storage != Storage::kDense ? 2 * most : most;
}

struct Planned {
  PipelinePlan plan;
  LaunchShape launch;
};

Planned Plan(const Card& card, const CudaWeight& weight, int rows, const RawToken* raw_token) {
  const bool is_packed = weight.storage == Storage::kPacked;
  const int piece_panels = is_packed ? 2 : 1;
  const int warp_tiles = CeilDiv(weight.outputs, kTileRows);
  PipelinePlan plan{.uses_tma = card.is_hopper, .pieces = CeilDiv(InputRowBytes(weight), piece_panels * kPanelBytes)};
  plan.uses_wgmma = card.is_hopper && (weight.storage != Storage::kDense || rows > 16);
  int tune[9] = {-1, -1, 0, 0, 0, 0, 0, 0, 0};
  if (const char* text =
          std::getenv(("TUNE_" + std::to_string(weight.outputs) + "_" + std::to_string(weight.inputs)).c_str())) {
    std::sscanf(text, "%d %d %d %d %d %d %d %d", tune, tune + 1, tune + 2, tune + 3, tune + 4, tune + 5, tune + 6,
                tune + 7);
  }
  if (tune[0] >= 0) plan.uses_wgmma = tune[0];
  if (tune[1] >= 0) plan.uses_tma = tune[1];
  plan.tokens = std::clamp<int>(std::bit_ceil<unsigned>(rows), 8, MostTokens(weight, plan.uses_wgmma));
  plan.warps = plan.tokens == 8 ? 4 : 8;
  const auto tiles = [&] { return CeilDiv(warp_tiles, plan.warps) * CeilDiv(rows, plan.tokens); };
  const int least_warps = plan.uses_wgmma ? 4 : 1;
  while (tiles() < card.multiprocessors * 3 / 4) {
    if (plan.tokens > 64) {
      plan.tokens /= 2;
    } else if (plan.warps > least_warps) {
      plan.warps /= 2;
    } else if (plan.tokens > 32) {
      plan.tokens /= 2;
    } else {
      break;
    }
  }
  if (tune[2] > 0) plan.tokens = tune[2];
  if (tune[3] > 0) plan.warps = tune[3];
  plan.token_tiles = CeilDiv(rows, plan.tokens);
  plan.tiles = tiles();

  int token_bytes = 0;
  if (raw_token != nullptr) {
    // wgmma reads seven more chunks, for the tokens that are not there.
    token_bytes = plan.raw_token_bytes = (plan.pieces * piece_panels + 1) * kPanelBytes;
    if (raw_token->norm.scale != nullptr && !weight.input_form.is_plain()) token_bytes += 2 * weight.inputs;
  }
  const int input_piece = raw_token != nullptr ? 0 : piece_panels * plan.tokens * kPanelBytes;
  const int piece_bytes = input_piece + 2 * plan.warps * WidestPiece(weight);
  const int whole = card.max_shared_bytes - kBarrierBytes;
  const int half = (card.max_shared_bytes - kReservedBytes) / 2 - kBarrierBytes;
  int room = (plan.tokens <= 32 && half - token_bytes >= 3 * piece_bytes ? half : whole) - token_bytes;
  if (tune[5] > 0) room = std::min(tune[5] << 10, whole) - token_bytes;
  plan.depth = std::clamp(room / 4 / piece_bytes, 1, std::min(plan.pieces, 16 / piece_panels));
  if (tune[4] > 0) plan.depth = std::min(plan.pieces, tune[4]);
  plan.input_bytes = plan.depth * input_piece;
  plan.band_bytes = plan.depth * WidestPiece(weight);
  plan.stage_bytes = RoundUp(plan.input_bytes + 2 * plan.warps * plan.band_bytes, 1024);

  const int slots = card.multiprocessors * std::max(tune[6], 1);
  const int turns = CeilDiv(plan.tiles, slots);
  const int blocks = tune[6] < 0 ? std::min(plan.tiles, slots) : CeilDiv(plan.tiles, turns);
  plan.stages = std::min({room / plan.stage_bytes, kMaxStages, turns * CeilDiv(plan.pieces, plan.depth)});
  if (plan.stages < 1) throw 1;
  plan.lead = card.starts_early || raw_token != nullptr ? plan.stages : 0;
  plan.prefetched = (tune[7] << 10) / plan.stage_bytes;
  const int threads = std::max((kProducerWarps + plan.warps) * kWarpSize, raw_token != nullptr ? kNormThreads : 0);
  return {plan, {dim3(blocks), threads, static_cast<size_t>(plan.stages * plan.stage_bytes + token_bytes)}};
}

void Launch(Stream& stream, const FormedRows& input, const RawToken* raw_token, const CudaWeight& weight,
            const Epilogue& epilogue) {
  const auto [plan, launch] = Plan(stream.card(), weight, input.rows, raw_token);
  PipelineJob job{.weight = weight.view,
                  .input = input,
                  .input_row_bytes = InputRowBytes(weight),
                  .raw_token = raw_token != nullptr ? *raw_token : RawToken{},
                  .form = weight.input_form,
                  .plan = plan,
                  .epilogue = epilogue};
  if (plan.uses_tma && raw_token == nullptr)
    job.input_map = MapPanels(input.data, input.rows, job.input_row_bytes, plan.tokens);
  const PipelineKernel kernel = weight.storage != Storage::kPacked ? RowMajorKernel(weight, plan)
                                : plan.uses_wgmma                  ? PackedWarpgroupKernel(plan.tokens)
                                                                   : PackedKernel(plan.tokens);
  stream.Launch(kernel, launch, job);
}

}  // namespace

bool SuitsRawToken(const CudaWeight& weight) {
  // With a ring beside it, this stays within the 99 KiB that every supported card gives a block.
  constexpr int kMaxInputs = 16 * 1024;
  return weight.inputs <= kMaxInputs;
}

void MultiplyPipelined(Stream& stream, const RawToken& input, const CudaWeight& weight, const Epilogue& epilogue) {
  Launch(stream, {.rows = 1}, &input, weight, epilogue);
}

void MultiplyPipelined(Stream& stream, const FormedRows& input, const CudaWeight& weight, const Epilogue& epilogue) {
  Launch(stream, input, nullptr, weight, epilogue);
}

}  // namespace rote::cuda
