#include "engine/execute/sampler.h"

#include <algorithm>

#include "engine/execute/packer.h"

namespace rote {

Sampler::Sampler(const LoadedModel& loaded, int rows, int sequences)
    : loaded_(&loaded),
      backend_(&loaded.backend()),
      rows_(rows),
      sequences_(sequences),
      device_inputs_(backend_->pool().Acquire(rows * sizeof(SampleRow))),
      device_tokens_(backend_->pool().Acquire(rows * sizeof(int32_t))),
      device_logprobs_(backend_->pool().Acquire(rows * sizeof(SampleLogprobs))) {}

// A step may be in flight, such as the one after the last answer's stop, and its downloads point into this object.
Sampler::~Sampler() {
  try {
    backend_->FinishDownloads();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody awaits that step, and a failed device fails again.
  }
}

SampleBatch& Sampler::NewBatch() {
  batch_.rows.clear();
  batch_.allowed.clear();
  batch_.seen.clear();
  batch_.probes.clear();
  return batch_;
}

void Sampler::FindMasks() {
  if (masks_ == nullptr) {
    if (std::ranges::none_of(batch_.allowed, [](const Allowed& row) { return row.constraint != nullptr; })) return;
    masks_ = std::make_unique<MaskCache>(loaded_->token_index(), *backend_, rows_,
                                         ConstraintThreads::CountFor(sequences_, *backend_),
                                         MaskCache::Limits::ForBatch(sequences_));
  }
  // If no token is allowed, any ends the answer with an error.
  const std::vector<const uint32_t*> masks = masks_->Find(batch_.allowed);
  for (size_t row = 0; row < masks.size(); ++row) batch_.rows[row].allowed = masks[row];
}

void Sampler::Start(Matrix logits) {
  const std::span<const SampleRow> rows = batch_.rows;
  const std::span<const SeenToken> seen = batch_.seen;
  const std::span<TokenLogprob> probes = batch_.probes;
  const bool wants_logprobs = std::ranges::any_of(rows, [](const SampleRow& row) { return row.top_logprobs >= 0; });
  tokens_.resize(rows.size());
  logprobs_.resize(wants_logprobs ? rows.size() : 0);
  if (rows.empty()) return;
  FindMasks();

  // Only penalties and labels need more room than the rows', so that is taken on demand.
  const size_t bytes = rows.size_bytes() + seen.size_bytes() + probes.size_bytes();
  if (bytes > device_inputs_.bytes()) device_inputs_ = backend_->pool().Acquire(std::max<size_t>(4 * bytes, 1 << 20));
  Packer packer(packed_, device_inputs_);
  const SampleRow* device_rows = packer.Add(rows);
  const SeenToken* device_seen = packer.Add(seen);
  auto* device_probes = packer.Add<TokenLogprob>(probes);
  packer.UploadTo(*backend_);

  backend_->Sample(logits, device_rows, device_seen, device_tokens_.data<int32_t>(),
                   device_logprobs_.data<SampleLogprobs>(), device_probes);
  backend_->StartDownload(std::as_writable_bytes(std::span(tokens_)), device_tokens_.data());
  if (wants_logprobs) backend_->StartDownload(std::as_writable_bytes(std::span(logprobs_)), device_logprobs_.data());
  if (!probes.empty()) backend_->StartDownload(std::as_writable_bytes(probes), device_probes);
}

void Sampler::Finish() {
  backend_->FinishDownloads();
  if (masks_ == nullptr) return;
  MatchAhead();
  masks_->EndStep();
}

// Answers take their tokens one after another, so the costly part of that is done first, on several threads: each
// constraint works out, and remembers, where its rows' tokens lead.
void Sampler::MatchAhead() {
  std::vector<const Constraint*> constraints;
  constraints.reserve(batch_.allowed.size());
  for (const Allowed& row : batch_.allowed) constraints.push_back(row.constraint.get());
  masks_->threads().ForEachRow(constraints, [&](size_t row) {
    if (tokens_[row] == kNonFiniteLogits) return;
    const Allowed& allowed = batch_.allowed[row];
    allowed.constraint->pool().After(allowed.state, loaded_->model().tokenizer->TokenBytes(tokens_[row]));
  });
}

Sampled Sampler::row(size_t index) const {
  const SampleRow& asked = batch_.rows[index];
  return {.token = tokens_[index],
          .logprobs = logprobs_.empty() ? nullptr : &logprobs_[index],
          .probes = std::span(batch_.probes).subspan(asked.first_probe, asked.probe_count)};
}

}  // namespace rote
