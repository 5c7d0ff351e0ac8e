#ifndef ROTE_KERNELS_CUDA_RUNTIME_TRANSFERS_CUH_
#define ROTE_KERNELS_CUDA_RUNTIME_TRANSFERS_CUH_

#include <functional>
#include <span>
#include <vector>

#include "kernels/cuda/runtime/stream.cuh"

namespace rote::cuda {

// Pinned host buffers that are used in turn. Pinning is slow, so there are few and they are small.
class StagingRing {
 public:
  struct Slot {
    std::byte* host = nullptr;
    Owned<cudaEvent_t> copied{nullptr, cudaEventDestroy};  // Record it after queueing a copy.
    std::span<std::byte> download_target;
  };

  StagingRing(int slots, size_t slot_bytes) : slots_(slots), slot_bytes_(slot_bytes) {}

  [[nodiscard]] size_t slot_bytes() const { return slot_bytes_; }

  // Waits for the next slot's last copy.
  Slot& Next();
  void FinishDownloads();

 private:
  static void Finish(Slot& slot);

  std::vector<Slot> slots_;
  size_t slot_bytes_;
  size_t next_ = 0;
  Owned<void*> memory_{nullptr, cudaFreeHost};
};

// Copies between pageable host memory and the device, in stream order.
class Transfers {
 public:
  explicit Transfers(Stream& stream);

  void Upload(void* to, std::span<const std::byte> host);
  // Uploads rows that `write_row(index, to)` makes, on several threads: one alone cannot read a mapped file, let alone
  // repack it, as fast as the bus takes it.
  void UploadRows(void* to, int rows, size_t row_bytes, const std::function<void(int index, std::byte* to)>& write_row);

  void StartDownload(std::span<std::byte> host, const void* from);
  void FinishDownloads() { downloads_.FinishDownloads(); }

 private:
  void Copy(void* to, const void* from, size_t bytes, StagingRing::Slot& slot);

  Stream* stream_;
  StagingRing uploads_;
  StagingRing large_uploads_;
  StagingRing downloads_;
  std::vector<StagingRing> loaders_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_RUNTIME_TRANSFERS_CUH_
