#include "engine/execute/executor.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "kernels/error.h"

namespace rote {
namespace {

// Decode steps are padded to a few sizes, so that few recordings serve every batch.
int ReplayRows(int rows) {
  if (rows <= 16) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
  return RoundUp(rows, rows <= 256 ? 16 : 64);
}

// Joins arrays for one upload, and tells where each will be on the device.
class Packer {
 public:
  Packer(std::vector<std::byte>& bytes, const Buffer& device) : bytes_(&bytes), device_(&device) { bytes.clear(); }

  template <typename T>
  const T* Add(std::span<const T> items) {
    const std::byte* at = device_->data<std::byte>() + bytes_->size();
    const std::span<const std::byte> added = std::as_bytes(items);
    bytes_->insert(bytes_->end(), added.begin(), added.end());
    return reinterpret_cast<const T*>(at);
  }

  void UploadTo(Backend& backend) const {
    Require(bytes_->size() <= device_->bytes(), "a step stays within the executor's limits");
    backend.Upload(device_->data(), *bytes_);
  }

 private:
  std::vector<std::byte>* bytes_;
  const Buffer* device_;
};

void RefuseIfTooLarge(const Model& model, const DeviceInfo& device) {
  // The CPU reads weights from the page cache, which counts as free memory or as used, as it happens.
  const bool on_cpu = device.kind == "cpu";
  const size_t room = on_cpu ? device.total_bytes : device.free_bytes;
  if (model.weights.bytes <= room) return;
  throw OutOfMemoryError(fmt::format("the model is too large for the device: its weights need {}, and {} has {}{}",
                                     FormatBytes(model.weights.bytes), on_cpu ? "this machine" : device.name,
                                     FormatBytes(room), on_cpu ? " of memory" : " free"));
}

}  // namespace

int LongestUnsplitSpan(const Model& model) {
  if (model.connector == nullptr || !model.connector->spec().tokens_see_each_other) return 1;
  return model.connector->spec().tokens_per_tile;
}

Executor::Executor(const Model& model, Backend& backend, const ExecutorLimits& limits)
    : checkpoint_(model.checkpoint.get()),
      backend_(&backend),
      queues_work_(backend.Info().queues_work),
      activations_(backend.ActivationType(model.weights.dtype)),
      vocab_(model.spec.vocab),
      largest_replay_(std::min(limits.generated_rows, limits.sampled_rows)),
      weights_(*model.checkpoint, &backend, activations_, model.quantisation) {
  RefuseIfTooLarge(model, backend.Info());
  const ModelSpec& spec = model.spec;
  const int rows = std::max(limits.prompt_rows, LongestUnsplitSpan(model)) + limits.generated_rows;
  decoder_.emplace(spec, LoadDecoderWeights(spec, weights_), backend, activations_, rows, limits.sequence_length);
  const WorkLimits work{.activations = activations_,
                        .rows = rows,
                        .generated_rows = limits.generated_rows,
                        .sampled_rows = limits.sampled_rows,
                        .hidden = spec.hidden,
                        .ffn = spec.ffn,
                        .vocab = spec.vocab,
                        .heads = spec.heads,
                        .quantised = IsQuantised(model.weights.dtype),
                        .general_attention = limits.general_attention};
  std::vector<WorkLimits> stacks = {work};
  if (model.connector != nullptr) {
    vision_.emplace(*model.connector, *model.checkpoint, spec.hidden, backend, activations_);
    stacks.push_back(vision_->Limits(limits.general_attention));
  }
  backend.Reserve(stacks);

  BufferPool& pool = backend.pool();
  const size_t sequences = limits.sampled_rows;
  step_inputs_ =
      pool.Acquire(rows * (sizeof(TokenRow) + 2 * sizeof(int32_t)) +
                   sequences * (sizeof(RowRange) + CeilDiv(limits.sequence_length, kPageTokens) * sizeof(int32_t)));
  logits_ = pool.Acquire(sizeof(float) * RoundUp(limits.sampled_rows, kRowTile) * vocab_);
  sample_inputs_ = pool.Acquire(sequences * sizeof(SampleRow));
  sampled_tokens_ = pool.Acquire(sequences * sizeof(int32_t));
  sampled_logprobs_ = pool.Acquire(sequences * sizeof(SampleLogprobs));
  AllocateKv(model, limits);
  checkpoint_->RefuseIfChanged();
}

// A step may be in flight, such as the one after the last answer's stop, and its downloads point into this object.
Executor::~Executor() {
  try {
    backend_->FinishDownloads();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody awaits that step, and a failed device fails again.
  }
}

void Executor::AllocateKv(const Model& model, const ExecutorLimits& limits) {
  const DeviceInfo device = backend_->Info();
  const size_t page_bytes = KvBytesPerToken(model.spec, activations_) * kPageTokens;
  // The rest is for the back end's libraries and recordings or, on the CPU, for the weights' page cache.
  size_t room = device.free_bytes / 10 * 9;
  if (device.kind == "cpu") room = std::min(room, device.total_bytes - model.weights.bytes) / 2;
  const auto pages_that_fit = static_cast<int64_t>(room / page_bytes);

  auto pages = CeilDiv<int64_t>(limits.kv_tokens, kPageTokens);
  if (limits.kv_may_shrink) pages = std::clamp<int64_t>(pages_that_fit, 1, pages);
  if (std::cmp_greater(pages, device.free_bytes / page_bytes) ||
      pages > std::numeric_limits<int>::max() / kPageTokens) {
    throw OutOfMemoryError(fmt::format("a KV cache of {} tokens needs {}, and the device has {} free beside the model",
                                       pages * kPageTokens, FormatBytes(pages * page_bytes),
                                       FormatBytes(device.free_bytes)));
  }
  pages_ = static_cast<int>(pages);
  decoder_->AllocateKv(pages_);
}

void Executor::DescribeRows(const StepPlan& plan, const TileFinder& tiles_of) {
  rows_.clear();
  picked_rows_.clear();
  prompt_chunks_.clear();
  feature_rows_.clear();
  tokens_ = plan.tokens;
  for (const StepPiece& piece : plan.pieces) {
    const bool is_prompt = piece.role == Role::kPrompt;
    if (is_prompt) prompt_chunks_.push_back({.first = static_cast<int32_t>(rows_.size()), .count = piece.count});
    const int end = piece.first_position + piece.count;
    decoder_->PreparePositions(end + piece.rope_offset);
    for (int position = piece.first_position; position < end; ++position) {
      if (position >= end - piece.sampled) picked_rows_.push_back(static_cast<int32_t>(rows_.size()));
      // A prompt may share pages that another prompt fills in this step.
      rows_.push_back({.position = position,
                       .last_key = position,
                       .page_table = piece.page_table,
                       .settled_keys = is_prompt ? 0 : piece.first_position,
                       .rope_offset = piece.rope_offset});
    }
    if (is_prompt) DescribeImageRows(piece, *tiles_of(piece.sequence));
  }
}

// The piece's rows are the last so far.
void Executor::DescribeImageRows(const StepPiece& piece, const PromptTiles& tiles) {
  const int piece_end = piece.first_position + piece.count;
  const int row_of_position_0 = static_cast<int>(rows_.size()) - piece_end;
  for (size_t tile = 0; tile < tiles.spans.size(); ++tile) {
    const ImageSpan& span = tiles.spans[tile];
    if (!span.Overlaps(piece.first_position, piece_end)) continue;
    const int first = std::max(span.first, piece.first_position);
    const int count = std::min(span.end(), piece_end) - first;
    const int first_row = row_of_position_0 + first;
    Require(!span.sees_itself || count == span.count, "tokens that see each other are in one step");
    feature_rows_.push_back(
        {.tile = tiles.pixels[tile], .features = {first - span.first, count}, .step_row = first_row});
    for (int row = first_row; row < first_row + count; ++row) {
      tokens_[row] = 0;  // The image token need not be in the embedding table.
      if (span.sees_itself) rows_[row].last_key = span.end() - 1;
    }
  }
}

// The page numbers come last, so that every address depends on the number of rows alone in a decode step.
DecoderStep Executor::UploadStep(const StepPlan& plan) {
  Packer packer(packed_, step_inputs_);
  DecoderStep step{.sampled = sampled_tokens_.data<int32_t>(), .logits = Logits(picked_rows_.size())};
  step.view.generated_rows = prompt_chunks_.empty() ? static_cast<int>(rows_.size()) : prompt_chunks_.front().first;
  step.view.host_rows = rows_;
  step.view.host_prompt_chunks = prompt_chunks_;
  step.view.rows = packer.Add<TokenRow>(rows_);
  step.view.prompt_chunks = packer.Add<RowRange>(prompt_chunks_);
  step.tokens = packer.Add<int32_t>(tokens_);
  step.picked_rows = packer.Add<int32_t>(picked_rows_);
  step.view.pages = packer.Add<int32_t>(plan.pages);
  packer.UploadTo(*backend_);
  if (!feature_rows_.empty()) {
    step.replace_embeddings = [this](Matrix stream) { vision_->WriteFeatures(feature_rows_, stream); };
  }
  return step;
}

void Executor::Forward(const StepPlan& plan, const TileFinder& tiles_of) {
  DescribeRows(plan, tiles_of);
  const bool only_decodes = prompt_chunks_.empty() && picked_rows_.size() == rows_.size();
  if (!only_decodes || !queues_work_) {
    DecoderStep step = UploadStep(plan);
    step.host_picked_rows = picked_rows_;
    decoder_->Forward(step);
    // The CPU reads some weights from their files at every step.
    if (!queues_work_) checkpoint_->RefuseIfChanged();
    return;
  }
  const int padded_rows = std::min(ReplayRows(static_cast<int>(rows_.size())), largest_replay_);
  rows_.resize(padded_rows);
  tokens_.resize(padded_rows);
  picked_rows_.resize(padded_rows);
  const DecoderStep step = UploadStep(plan);
  backend_->Replay(padded_rows, [&] { decoder_->Forward(step); });
}

Matrix Executor::Logits(size_t rows) const { return {logits_.data(), DType::kF32, static_cast<int>(rows), vocab_}; }

void Executor::DownloadLogits(std::span<float> host) { Download(*backend_, host, logits_.data()); }

void Executor::StartSampling(std::span<const SampleRow> rows, std::span<const SeenToken> seen) {
  const bool wants_logprobs = std::ranges::any_of(rows, [](const SampleRow& row) { return row.top_logprobs >= 0; });
  sampled_.tokens.resize(rows.size());
  sampled_.logprobs.resize(wants_logprobs ? rows.size() : 0);
  if (rows.empty()) return;

  // Only penalties need room for seen tokens, so that is taken on demand.
  const size_t bytes = rows.size_bytes() + seen.size_bytes();
  if (bytes > sample_inputs_.bytes()) sample_inputs_ = backend_->pool().Acquire(std::max<size_t>(4 * bytes, 1 << 20));
  Packer packer(packed_, sample_inputs_);
  const SampleRow* device_rows = packer.Add(rows);
  const SeenToken* device_seen = packer.Add(seen);
  packer.UploadTo(*backend_);

  backend_->Sample(Logits(rows.size()), device_rows, device_seen, sampled_tokens_.data<int32_t>(),
                   sampled_logprobs_.data<SampleLogprobs>());
  backend_->StartDownload(std::as_writable_bytes(std::span(sampled_.tokens)), sampled_tokens_.data());
  if (wants_logprobs) {
    backend_->StartDownload(std::as_writable_bytes(std::span(sampled_.logprobs)), sampled_logprobs_.data());
  }
}

const SampledTokens& Executor::FinishSampling() {
  backend_->FinishDownloads();
  return sampled_;
}

}  // namespace rote
