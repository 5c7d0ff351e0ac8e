#ifndef ROTE_KERNELS_UNALIGNED_H_
#define ROTE_KERNELS_UNALIGNED_H_

#include <cstddef>
#include <cstring>

namespace rote {

// The compiler knows the copy to be apart from any output, so it can vectorise the loops that read it.
template <typename T>
T LoadUnaligned(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

template <typename T>
void StoreUnaligned(std::byte* at, T value) {
  std::memcpy(at, &value, sizeof(T));
}

}  // namespace rote

#endif  // ROTE_KERNELS_UNALIGNED_H_
