#ifndef ROTE_ENGINE_EXECUTE_PACKER_H_
#define ROTE_ENGINE_EXECUTE_PACKER_H_

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/error.h"

namespace rote {

// Joins arrays for one upload, and tells where each will be on the device.
class Packer {
 public:
  Packer(std::vector<std::byte>& bytes, const Buffer& device) : bytes_(&bytes), device_(&device) { bytes.clear(); }

  template <typename T>
  T* Add(std::span<const T> items) {
    std::byte* at = device_->data<std::byte>() + bytes_->size();
    const std::span<const std::byte> added = std::as_bytes(items);
    bytes_->insert(bytes_->end(), added.begin(), added.end());
    return reinterpret_cast<T*>(at);
  }

  void UploadTo(Backend& backend) const {
    Require(bytes_->size() <= device_->bytes(), "a step stays within the executor's limits");
    backend.Upload(device_->data(), *bytes_);
  }

 private:
  std::vector<std::byte>* bytes_;
  const Buffer* device_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_PACKER_H_
