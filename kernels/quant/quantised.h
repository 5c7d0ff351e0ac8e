#ifndef ROTE_KERNELS_QUANT_QUANTISED_H_
#define ROTE_KERNELS_QUANT_QUANTISED_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/quant/layout.h"
#include "kernels/tensor.h"

// Every quantised type unpacks, exactly, to one common form. Back ends repack from that, so a new type is one decoder.
namespace rote {

inline constexpr int kMaxBlockGroups = 8;

// Element i is scales[i / 16] · (the level of codes[i] - zero) - minimums[i / 16], with the product rounded to float32.
struct QuantisedGroup {
  std::array<uint8_t, kGroupElements> codes;
  std::array<float, 2> scales;
  std::array<float, 2> minimums;
  int zero;

  // What a code of level 0 stands for in this half.
  [[nodiscard]] float offset(int half) const { return -scales[half] * static_cast<float>(zero) - minimums[half]; }
};

using LevelTable = std::array<int8_t, 16>;

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  PackedLayout layout;  // The smallest that holds any matrix of this type.
  // With separate scales it gives only the codes.
  void (*unpack)(const std::byte* block, QuantisedGroup* groups);
  const LevelTable* levels = nullptr;  // For Levels::kTable.
};

const BlockFormat& FormatOf(DType quantised);

// The smallest of kPackedLayouts that holds this matrix, among those whose scales span no more than `widest_span`.
int LayoutOf(const HostMatrix& quantised, int widest_span = kPieceColumns);

// What a matrix takes in a back end.
size_t BytesOnCpu(const HostMatrix& matrix);
size_t BytesOnGpu(const HostMatrix& matrix);

// Whether two quantised matrices decode alike once they are packed.
bool ShareLayout(const HostMatrix& first, const HostMatrix& second);

// Whether a GPU can keep these stacked parts packed, rather than widen all of them to 16 bits. Experts need one layout.
bool PackOnGpu(std::span<const HostMatrix> parts, bool are_experts);

// Unpacks the groups of a row from `first_column`, which starts a block, up to kMaxBlockGroups or the row's end.
// Returns how many.
int Unpack(const HostMatrix& quantised, int row, int first_column, std::array<QuantisedGroup, kMaxBlockGroups>& groups);

// Writes a row of any type as a floating-point one, in the order of the inputs. For loading, not for hot loops.
void DecodeRow(const HostMatrix& matrix, int row, void* to, DType to_type);

}  // namespace rote

#endif  // ROTE_KERNELS_QUANT_QUANTISED_H_
