#ifndef ROTE_MODEL_FINGERPRINT_H_
#define ROTE_MODEL_FINGERPRINT_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "model/model.h"

namespace rote {

// A digest of every byte of the files that decide a model's tokens, wherever they are. The weights are hashed on
// threads of its own, so that they can load meanwhile.
class Fingerprint {
 public:
  // The model's checkpoints must outlive it. The model itself may move.
  Fingerprint(const Model& model, int threads);

  // Waits for the threads. Throws SystemError if a file has changed since the model was opened.
  std::string Get();

 private:
  struct Chunk {
    std::span<const std::byte> bytes;
    std::array<uint64_t, 2> digest = {};
  };

  std::vector<const Checkpoint*> checkpoints_;
  std::string listing_;
  std::vector<Chunk> chunks_;
  std::atomic<size_t> next_chunk_ = 0;
  std::vector<std::jthread> threads_;  // Last, so that they stop first.
};

}  // namespace rote

#endif  // ROTE_MODEL_FINGERPRINT_H_
