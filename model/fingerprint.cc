#include "model/fingerprint.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/support/digest.h"

// Stored request hashes depend on all that is hashed here, and on its order.
namespace rote {
namespace {

constexpr size_t kChunkBytes = size_t{4} << 20;

std::string Hex(const std::array<uint64_t, 2>& digest) { return fmt::format("{:016x}{:016x}", digest[0], digest[1]); }

}  // namespace

Fingerprint::Fingerprint(const Model& model, int threads)
    : checkpoints_(model.Checkpoints()),
      listing_(fmt::format("{}\n", NameOf(model.weights.dtype))) {  // With a quantisation, this is its type.
  for (const Checkpoint* checkpoint : checkpoints_) {
    for (const MappedFile& file : checkpoint->Files()) {
      const std::span<const std::byte> bytes = file.bytes();
      listing_ += fmt::format("{}\n", bytes.size());
      for (size_t at = 0; at < bytes.size(); at += kChunkBytes) {
        chunks_.push_back({.bytes = bytes.subspan(at, std::min(kChunkBytes, bytes.size() - at))});
      }
    }
  }
  while (threads_.size() < std::min<size_t>(threads, chunks_.size())) {
    threads_.emplace_back([this](const std::stop_token& stop) {
      for (size_t i = next_chunk_++; i < chunks_.size() && !stop.stop_requested(); i = next_chunk_++) {
        chunks_[i].digest = QuickDigest(chunks_[i].bytes);
      }
    });
  }
  for (const auto& [name, path, stamp] : model.settings_files) {
    const std::string bytes = ReadWholeFile(path);
    if (!stamp.IsUnchangedAt(path)) throw ChangedFile(path);
    listing_ += fmt::format("{} {}\n", name, Hex(QuickDigest(std::as_bytes(std::span(bytes)))));
  }
}

std::string Fingerprint::Get() {
  for (; !threads_.empty(); threads_.pop_back()) threads_.back().join();
  for (const Checkpoint* checkpoint : checkpoints_) checkpoint->RefuseIfChanged();
  std::string digests;
  for (const Chunk& chunk : chunks_) digests += Hex(chunk.digest);
  return HexDigest(HashFunction::kSha256, {listing_, digests});
}

}  // namespace rote
