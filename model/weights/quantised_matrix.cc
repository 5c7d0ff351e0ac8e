#include "model/weights/quantised_matrix.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "kernels/quant/floats.h"
#include "kernels/quant/layout.h"
#include "kernels/unaligned.h"
#include "model/support/json.h"
#include "model/weights/shares.h"

namespace rote {
namespace {

using Packing = QuantisationConfig::Packing;

// Of the eight rows that share one of AWQ's words, row i is this nibble.
constexpr std::array<uint32_t, 8> kAwqPlaces = {0, 4, 1, 5, 2, 6, 3, 7};

uint32_t Word(const StoredTensor& tensor, size_t index) {
  return LoadUnaligned<uint32_t>(&tensor.bytes[sizeof(uint32_t) * index]);
}

std::vector<float> ReadNumbers(const StoredTensor& tensor) {
  const std::optional<DType> type = tensor.float_type();
  std::vector<float> numbers(tensor.bytes.size() / (type ? SizeOf(*type) : 1));
  if (type) {
    Convert(tensor.bytes.data(), *type, numbers.data(), DType::kF32, numbers.size());
  } else {
    std::array<float, 256> of_code;
    for (int code = 0; code < 256; ++code) {
      of_code[code] = tensor.dtype == "F8_E4M3" ? FromE4M3(code) : 2 * HalfOfE8M0(code);
    }
    std::ranges::transform(tensor.bytes, numbers.begin(),
                           [&](std::byte code) { return of_code[static_cast<int>(code)]; });
  }
  if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); })) {
    tensor.Refuse("has a scale that is not a finite number; download the model again");
  }
  return numbers;
}

void SortNibbles(std::span<uint32_t> row, std::span<const int32_t> order) {
  const std::vector unsorted(row.begin(), row.end());
  for (size_t word = 0; word < row.size(); ++word) {
    uint32_t sorted = 0;
    for (size_t i = 0; i < 8; ++i) {
      const uint32_t column = order[8 * word + i];
      sorted |= (unsorted[column / 8] >> column % 8 * 4 & 15) << 4 * i;
    }
    row[word] = sorted;
  }
}

}  // namespace

const StoredTensor* QuantisedMatrix::FindCodes(const Safetensors& file, const std::string& module) {
  for (const char* suffix : {".weight", ".weight_packed", ".qweight", ".weight_blocks"}) {
    if (!file.Has(module + suffix)) continue;
    const StoredTensor& tensor = file.Tensor(module + suffix);
    return tensor.name.ends_with(".weight") && tensor.float_type() ? nullptr : &tensor;
  }
  return nullptr;
}

std::vector<std::string_view> QuantisedMatrix::CompanionsOf(const StoredTensor& codes) {
  if (codes.name.ends_with(".qweight")) return {"scales", "qzeros", "g_idx"};
  if (codes.name.ends_with(".weight_blocks")) return {"weight_scales"};
  if (codes.dtype == "F8_E4M3") return {"weight_scale_inv", "weight_scale"};
  if (codes.dtype == "U8") return {"weight_scale", "weight_scale_2", "weight_global_scale"};
  return {"weight_scale", "weight_zero_point", "weight_g_idx", "weight_shape"};
}

QuantisedMatrix::QuantisedMatrix(const Safetensors& file, const QuantisationConfig& config, const std::string& module,
                                 int rows, int cols)
    : file_(&file),
      config_(&config),
      module_(module),
      matrix_{.rows = rows, .cols = cols},
      codes_(FindCodes(file, module)),
      stored_bytes_(codes_->bytes.size()) {
  matrix_.data = codes_->bytes.data();
  ExpectWholeGroups();
  const bool is_plain = codes_->name.ends_with(".weight");
  if (codes_->name.ends_with(".qweight")) {
    FindTransposedInt4();
  } else if (is_plain && codes_->dtype == "F8_E4M3") {
    FindFp8();
  } else if (codes_->dtype == "U8") {
    FindFp4();
  } else if (codes_->name.ends_with(".weight_packed") && codes_->dtype == "I32") {
    FindInt4();
  } else {
    codes_->Refuse(
        fmt::format("has type {}; rote reads FP8 as E4M3, FP4 and 4-bit integers", AbridgeJson(codes_->dtype)));
  }
  if (column_groups_ != nullptr) column_groups_->ExpectShape({cols});
}

QuantisedMatrix::QuantisedMatrix(const Safetensors& file, const QuantisationConfig& config, const std::string& name,
                                 int matrices, int rows, int cols)
    : file_(&file),
      config_(&config),
      matrix_{.dtype = DType::kMxfp4, .rows = matrices * rows, .cols = cols, .scale_span = kGroupElements},
      codes_(&file.Tensor(name + "_blocks")),
      stored_bytes_(codes_->bytes.size()),
      scales_(&file.Tensor(name + "_scales")) {
  ExpectWholeGroups();
  codes_->ExpectType({"U8"});
  scales_->ExpectType({"U8"});
  codes_->ExpectShape({matrices, rows, groups(), kGroupElements / 2});
  scales_->ExpectShape({matrices, rows, groups()});
  matrix_.data = codes_->bytes.data();
  stored_bytes_ += scales_->bytes.size();
}

const StoredTensor* QuantisedMatrix::Take(const char* suffix, std::initializer_list<std::string_view> types,
                                          bool is_needed) {
  const std::string name = fmt::format("{}.{}", module_, suffix);
  if (!is_needed && !file_->Has(name)) return nullptr;
  const StoredTensor& tensor = file_->Tensor(name);
  tensor.ExpectType(types);
  stored_bytes_ += tensor.bytes.size();
  return &tensor;
}

void QuantisedMatrix::ExpectWholeGroups() const {
  if (matrix_.cols % kGroupElements == 0) return;
  codes_->Refuse(fmt::format("has rows of {} weights; rote needs a multiple of {}", matrix_.cols, kGroupElements));
}

void QuantisedMatrix::ExpectScaleSpanMultiple(int columns) const {
  if (matrix_.scale_span % columns == 0) return;
  scales_->Refuse(
      fmt::format("has a scale for every {} columns; rote needs a multiple of {}", matrix_.scale_span, columns));
}

void QuantisedMatrix::FindFp8() {
  matrix_.dtype = DType::kFp8;
  codes_->ExpectShape({matrix_.rows, matrix_.cols});
  // Despite its name, the first multiplies too.
  const char* name = file_->Has(module_ + ".weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
  scales_ = Take(name, {"F32", "F16", "BF16", "F8_E8M0"});
  const std::vector<int64_t>& shape = scales_->shape;
  if (shape.size() > 2) scales_->ExpectShape({matrix_.rows, 1});
  FindBlocks(shape.empty() ? 1 : shape[0], shape.size() < 2 ? 1 : shape[1]);
  if (groups() > 1) ExpectScaleSpanMultiple(kPieceColumns);
}

void QuantisedMatrix::FindFp4() {
  const bool in_blocks = codes_->name.ends_with(".weight_blocks");
  const int rows = matrix_.rows;
  codes_->ExpectShape(in_blocks ? std::vector<int64_t>{rows, matrix_.cols / 32, 16}
                                : std::vector<int64_t>{rows, matrix_.cols / 2});
  scales_ = in_blocks ? Take("weight_scales", {"U8", "F8_E8M0"}) : Take("weight_scale", {"F8_E4M3", "U8", "F8_E8M0"});
  matrix_.dtype = scales_->dtype == "F8_E4M3" ? DType::kNvfp4 : DType::kMxfp4;
  matrix_.scale_span = matrix_.dtype == DType::kNvfp4 ? 16 : 32;
  scales_->ExpectShape({rows, groups()});
  if (matrix_.dtype == DType::kMxfp4) return;
  const bool multiplies = codes_->name.ends_with(".weight");
  const StoredTensor* global = Take(multiplies ? "weight_scale_2" : "weight_global_scale", {"F32", "F16", "BF16"});
  if (!global->shape.empty()) global->ExpectShape({1});
  (multiplies ? multiplier_ : divisor_) = global;
}

void QuantisedMatrix::FindInt4() {
  matrix_.dtype = DType::kInt4;
  codes_->ExpectShape({matrix_.rows, matrix_.cols / 8});
  scales_ = Take("weight_scale", {"F32", "F16", "BF16"});
  if (scales_->shape.size() != 2) scales_->ExpectShape({matrix_.rows, 1});
  FindBlocks(matrix_.rows, scales_->shape[1]);
  scales_->ExpectShape({matrix_.rows, groups()});
  zeros_ = Take("weight_zero_point", {"I32"}, config_->needs_zeros == true);
  if (zeros_ != nullptr) zeros_->ExpectShape({CeilDiv(matrix_.rows, 8), groups()});
  column_groups_ = Take("weight_g_idx", {"I32"}, config_->needs_order == true && groups() > 1);
}

void QuantisedMatrix::FindTransposedInt4() {
  packing_ = config_->packing;
  if (packing_ == Packing::kNone) {
    codes_->Refuse("is AWQ's or GPTQ's, but config.json names neither as its quant_method");
  }
  codes_->ExpectType({"I32"});
  matrix_.dtype = DType::kInt4;
  const int words = CeilDiv(matrix_.rows, 8);
  codes_->ExpectShape(packing_ == Packing::kAwq ? std::vector<int64_t>{matrix_.cols, words}
                                                : std::vector<int64_t>{matrix_.cols / 8, matrix_.rows});
  scales_ = Take("scales", {"F32", "F16", "BF16"});
  if (scales_->shape.size() != 2) scales_->ExpectShape({1, matrix_.rows});
  FindBlocks(matrix_.rows, scales_->shape[0]);
  scales_->ExpectShape({groups(), matrix_.rows});
  zeros_ = Take("qzeros", {"I32"});
  zeros_->ExpectShape({groups(), words});
  column_groups_ = Take("g_idx", {"I32"}, config_->needs_order == true && groups() > 1);
}

void QuantisedMatrix::FindBlocks(int64_t scale_rows, int64_t scale_cols) {
  const auto side = [&](int size, int64_t count, const std::vector<int>& stated, const char* what) {
    if (count == 1) return size;
    if (count == size) return 1;
    const auto gives_count = [&](int candidate) { return CeilDiv(size, candidate) == count; };
    if (const auto found = std::ranges::find_if(stated, gives_count); found != stated.end()) return *found;
    // Single matrices may have groups of another size, which is then a power of two.
    if (count > 0 && size % count == 0 && std::has_single_bit<uint64_t>(size / count)) {
      return static_cast<int>(size / count);
    }
    scales_->Refuse(fmt::format("has {} scales for {} {}, which fits no block size in config.json", count, size, what));
  };
  block_height_ = side(matrix_.rows, scale_rows, config_->block_heights, "rows");
  matrix_.scale_span = side(matrix_.cols, scale_cols, config_->block_widths, "columns");
  ExpectScaleSpanMultiple(kGroupElements);
}

TensorOutline QuantisedMatrix::Outline() const {
  TensorOutline outline = {matrix_, stored_bytes_};
  if (zeros_ != nullptr) outline.matrix.zeros = reinterpret_cast<const uint8_t*>(zeros_->bytes.data());
  return outline;
}

HostMatrix QuantisedMatrix::Read() const {
  struct Contents {
    std::vector<float> scales;
    std::vector<uint8_t> zeros;
    std::vector<int32_t> column_order;
    std::vector<uint32_t> codes;
  };
  const auto contents = std::make_shared<Contents>(Contents{ReadScales(), ReadZeros(), ReadColumnOrder()});
  HostMatrix matrix = matrix_;
  if (packing_ != Packing::kNone || !contents->column_order.empty()) {
    contents->codes = RearrangeCodes(contents->column_order);
    matrix.data = reinterpret_cast<const std::byte*>(contents->codes.data());
  }
  matrix.scales = contents->scales.data();
  if (zeros_ != nullptr) matrix.zeros = contents->zeros.data();
  matrix.column_order = contents->column_order;
  matrix.owner = contents;
  return matrix;
}

std::vector<float> QuantisedMatrix::ReadScales() const {
  const std::vector<float> stored = ReadNumbers(*scales_);
  const float multiplier = multiplier_ != nullptr ? ReadNumbers(*multiplier_)[0] : 1;
  const float divisor = divisor_ != nullptr ? ReadNumbers(*divisor_)[0] : 1;
  if (divisor == 0) divisor_->Refuse("is 0, and the scales are divided by it");
  const bool is_fp4 = matrix_.dtype == DType::kMxfp4 || matrix_.dtype == DType::kNvfp4;
  const float level_unit = is_fp4 ? 0.5F : 1;  // FP4's levels are doubled, to be integers.
  const size_t count = groups();
  std::vector<float> scales(matrix_.rows * count);
  ShareRows(matrix_.rows, groups(), LoadingThreads(), [&](size_t first, size_t end) {
    for (size_t row = first; row < end; ++row) {
      for (size_t group = 0; group < count; ++group) {
        const size_t at = packing_ == Packing::kNone ? row / block_height_ * count + group : group * matrix_.rows + row;
        scales[row * count + group] = stored[at] * multiplier / divisor * level_unit;
      }
    }
  });
  return scales;
}

// GPTQModel subtracts from whole words, so a zero point of 0 borrows from its neighbour.
uint32_t QuantisedMatrix::ZeroWord(size_t index) const {
  constexpr uint32_t kEachNibble = 0x11111111;
  const uint32_t word = Word(*zeros_, index);
  if (const std::optional<int> added = config_->added_to_zeros) return word + *added * kEachNibble;
  if (word != 7 * kEachNibble && word != 8 * kEachNibble) {
    zeros_->Refuse("is not symmetric, and rote cannot tell from packing_format how its zero points are stored");
  }
  return 8 * kEachNibble;
}

std::vector<uint8_t> QuantisedMatrix::ReadZeros() const {
  if (zeros_ == nullptr) return {};
  const size_t count = groups();
  std::vector<uint8_t> zeros(matrix_.rows * count);
  for (size_t row = 0; row < zeros.size() / count; ++row) {
    const size_t shift = size_t{4} * (packing_ == Packing::kAwq ? kAwqPlaces[row % 8] : row % 8);
    for (size_t group = 0; group < count; ++group) {
      const size_t at =
          packing_ == Packing::kNone ? row / 8 * count + group : group * CeilDiv(matrix_.rows, 8) + row / 8;
      zeros[row * count + group] = ZeroWord(at) >> shift & 15;
    }
  }
  return zeros;
}

// Act-order scatters a group's columns. Sorted by their groups, they can be multiplied like any others.
std::vector<int32_t> QuantisedMatrix::ReadColumnOrder() const {
  if (column_groups_ == nullptr) return {};
  std::vector<int32_t> order(matrix_.cols);
  std::vector<int> filled(groups());
  for (int column = 0; column < matrix_.cols; ++column) {
    const uint32_t group = Word(*column_groups_, column);
    if (group >= filled.size()) {
      column_groups_->Refuse(fmt::format("names group {} of {}", static_cast<int32_t>(group), filled.size()));
    }
    const int first = static_cast<int>(group) * matrix_.scale_span;
    const int size = std::min(matrix_.scale_span, matrix_.cols - first);
    if (filled[group] == size) column_groups_->Refuse(fmt::format("puts over {} columns in group {}", size, group));
    order[first + filled[group]++] = column;
  }
  if (std::ranges::is_sorted(order)) order.clear();
  return order;
}

std::vector<uint32_t> QuantisedMatrix::RearrangeCodes(std::span<const int32_t> column_order) const {
  const size_t rows = matrix_.rows;
  const size_t words = matrix_.cols / 8;
  const auto stored_word = [&](size_t row, size_t word) {
    if (packing_ != Packing::kAwq) {
      return Word(*codes_, packing_ == Packing::kGptq ? word * rows + row : row * words + word);
    }
    uint32_t gathered = 0;
    for (size_t i = 0; i < 8; ++i) {
      gathered |= (Word(*codes_, (8 * word + i) * CeilDiv<size_t>(rows, 8) + row / 8) >> 4 * kAwqPlaces[row % 8] & 15)
                  << 4 * i;
    }
    return gathered;
  };
  std::vector<uint32_t> codes(rows * words);
  ShareRows(matrix_.rows, matrix_.cols, LoadingThreads(), [&](size_t first, size_t end) {
    constexpr size_t kRowsAtOnce = 128;  // Whose codes share cache lines in a transposed tensor.
    for (size_t band = first; band < end; band += kRowsAtOnce) {
      for (size_t word = 0; word < words; ++word) {
        for (size_t row = band; row < std::min(band + kRowsAtOnce, end); ++row) {
          codes[row * words + word] = stored_word(row, word);
        }
      }
    }
    for (size_t row = first; !column_order.empty() && row < end; ++row) {
      SortNibbles(std::span(codes).subspan(row * words, words), column_order);
    }
  });
  return codes;
}

}  // namespace rote
