#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "kernels/cuda/runtime/primitives.cuh"
#include "kernels/cuda/runtime/transfers.cuh"
#include "kernels/error.h"
#include "kernels/tensor.h"

namespace rote::cuda {
namespace {

constexpr int kCopyThreads = 256;
constexpr size_t kMaxKernelCopyBytes = 64 << 10;

// A step's few bytes go by a kernel, which reaches pinned memory directly: a handover to the copy engine and back would
// take longer than the copy.
__global__ void SmallCopyKernel(uint32_t* to, const uint32_t* from, int words) {
  WaitForLastKernel();
  const int word = blockIdx.x * kCopyThreads + threadIdx.x;
  if (word < words) to[word] = from[word];
}

}  // namespace

StagingRing::Slot& StagingRing::Next() {
  if (memory_ == nullptr) {
    void* memory = nullptr;
    Check(cudaMallocHost(&memory, slots_.size() * slot_bytes_), "pinning host memory");
    memory_.reset(memory);
    for (size_t i = 0; i < slots_.size(); ++i) {
      cudaEvent_t event = nullptr;
      Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
      slots_[i].copied.reset(event);
      slots_[i].host = static_cast<std::byte*>(memory) + i * slot_bytes_;
    }
  }
  Slot& slot = slots_[next_++ % slots_.size()];
  Finish(slot);
  return slot;
}

void StagingRing::Finish(Slot& slot) {
  Check(cudaEventSynchronize(slot.copied.get()), "running the model");
  std::copy_n(slot.host, slot.download_target.size(), slot.download_target.begin());
  slot.download_target = {};
}

void StagingRing::FinishDownloads() {
  for (Slot& slot : slots_) {
    if (!slot.download_target.empty()) Finish(slot);
  }
}

Transfers::Transfers(Stream& stream)
    : stream_(&stream), uploads_(8, 256 << 10), large_uploads_(8, 2 << 20), downloads_(4, 512 << 10) {
  const int threads = std::clamp<int>(std::thread::hardware_concurrency(), 1, 16);
  constexpr size_t kSlotBytes = 2176 << 10;
  for (int i = 0; i < threads; ++i) loaders_.emplace_back(2, kSlotBytes);
}

void Transfers::Copy(void* to, const void* from, size_t bytes, StagingRing::Slot& slot) {
  const bool in_words = (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes) % 4 == 0;
  if (in_words && bytes <= kMaxKernelCopyBytes) {
    const int words = static_cast<int>(bytes / 4);
    stream_->Launch(SmallCopyKernel, {dim3(CeilDiv(words, kCopyThreads)), kCopyThreads}, static_cast<uint32_t*>(to),
                    static_cast<const uint32_t*>(from), words);
  } else {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_->handle()), "copying");
  }
  Check(cudaEventRecord(slot.copied.get(), stream_->handle()), "copying");
  stream_->Fence();
}

void Transfers::Upload(void* to, std::span<const std::byte> host) {
  // The host waits for queued work once a ring is full, and the device then for the host.
  StagingRing& ring = host.size() > large_uploads_.slot_bytes() ? large_uploads_ : uploads_;
  for (size_t done = 0; done < host.size(); done += ring.slot_bytes()) {
    const size_t bytes = std::min(ring.slot_bytes(), host.size() - done);
    StagingRing::Slot& slot = ring.Next();
    std::memcpy(slot.host, &host[done], bytes);
    Copy(static_cast<std::byte*>(to) + done, slot.host, bytes, slot);
  }
}

void Transfers::StartDownload(std::span<std::byte> host, const void* from) {
  for (size_t done = 0; done < host.size(); done += downloads_.slot_bytes()) {
    StagingRing::Slot& slot = downloads_.Next();
    slot.download_target = host.subspan(done, std::min(downloads_.slot_bytes(), host.size() - done));
    Copy(slot.host, static_cast<const std::byte*>(from) + done, slot.download_target.size(), slot);
  }
}

void Transfers::UploadRows(void* to, int rows, size_t row_bytes,
                           const std::function<void(int, std::byte*)>& write_row) {
  if (row_bytes > loaders_.front().slot_bytes()) {
    Check(cudaStreamSynchronize(stream_->handle()), "loading weights");
    for (StagingRing& ring : loaders_) ring = StagingRing(2, row_bytes);
  }
  // Slices are small enough that every thread gets one, but not so small that queueing them is most of the work.
  const size_t slice_bytes =
      std::clamp<size_t>(rows * row_bytes / loaders_.size(), 256 << 10, loaders_.front().slot_bytes());
  const int slice_rows = std::max<int>(slice_bytes / row_bytes, 1);
  std::atomic<int> next_row = 0;
  const auto load = [&](StagingRing& ring) {
    Check(cudaSetDevice(stream_->device()), "opening the device");
    for (int first = next_row.fetch_add(slice_rows); first < rows; first = next_row.fetch_add(slice_rows)) {
      const int count = std::min(slice_rows, rows - first);
      StagingRing::Slot& slot = ring.Next();
      for (int i = 0; i < count; ++i) write_row(first + i, slot.host + i * row_bytes);
      Check(cudaMemcpyAsync(static_cast<std::byte*>(to) + first * row_bytes, slot.host, count * row_bytes,
                            cudaMemcpyDefault, stream_->handle()),
            "loading weights");
      Check(cudaEventRecord(slot.copied.get(), stream_->handle()), "loading weights");
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(loaders_.size(), CeilDiv(rows, slice_rows)); ++i) {
    helpers.push_back(std::async(std::launch::async, load, std::ref(loaders_[i])));
  }
  load(loaders_.front());
  for (std::future<void>& helper : helpers) helper.get();
  stream_->Fence();
}

}  // namespace rote::cuda
