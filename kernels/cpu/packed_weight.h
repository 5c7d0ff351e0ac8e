#ifndef ROTE_KERNELS_CPU_PACKED_WEIGHT_H_
#define ROTE_KERNELS_CPU_PACKED_WEIGHT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/buffer_pool.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/quant/quantised.h"
#include "kernels/tensor.h"

// Quantised weights as the CPU multiplies them. A tile has one weight row in each 32-bit lane of a vector, so that no
// sum crosses lanes. For each group of 32 columns in turn it holds the words of PackQuads, a vector each, where a quad
// is four consecutive codes. Then come half vectors of f16: the group's scales, and its offsets.
namespace rote::cpu {

// FP8 is multiplied where it lies, like the floating-point types.
constexpr bool IsPacked(DType dtype) { return IsQuantised(dtype) && dtype != DType::kFp8; }

// Calls `function` with a std::integral_constant of that entry of kPackedLayouts.
template <int kIndex = 0, typename Function>
void WithLayout(int index, const Function& function) {
  constexpr PackedLayout kLayout = kPackedLayouts[kIndex];
  if constexpr (kLayout.span <= kGroupElements) {
    if (index == kIndex) return function(std::integral_constant<PackedLayout, kLayout>());
  }
  if constexpr (kIndex + 1 < kPackedLayouts.size()) WithLayout<kIndex + 1>(index, function);
}

struct PackedTile {
  std::byte* data;
  int layout;  // In kPackedLayouts.
  const LevelTable* levels;
  int first_output;
  int outputs;  // Any further lanes repeat the last.
};

struct PackedWeight {
  Buffer memory;
  std::vector<PackedTile> tiles;
};

// Packs those of a weight's parts that are of a packed type, for vectors of `lanes` floats.
PackedWeight Pack(ThreadPool& threads, BufferPool& pool, std::span<const HostMatrix> parts, int lanes);

}  // namespace rote::cpu

#endif  // ROTE_KERNELS_CPU_PACKED_WEIGHT_H_
