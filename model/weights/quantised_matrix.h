#ifndef ROTE_MODEL_WEIGHTS_QUANTISED_MATRIX_H_
#define ROTE_MODEL_WEIGHTS_QUANTISED_MATRIX_H_

#include <initializer_list>
#include <string>
#include <vector>

#include "model/weights/quantisation_config.h"
#include "model/weights/safetensors.h"

namespace rote {

// The safetensors that make up one quantised matrix. Failures throw ModelError that names the tensor.
class QuantisedMatrix {
 public:
  // The codes of the matrix `module`.weight, or null if it is absent or not quantised.
  static const StoredTensor* FindCodes(const Safetensors& file, const std::string& module);

  // What follows `module`. in the names of the other tensors that such a matrix uses, or that say nothing about it.
  static std::vector<std::string_view> CompanionsOf(const StoredTensor& codes);

  // Checks the types and shapes.
  QuantisedMatrix(const Safetensors& file, const QuantisationConfig& config, const std::string& module, int rows,
                  int cols);
  // A stack of MXFP4 matrices in `name`_blocks and `name`_scales, taken as one.
  QuantisedMatrix(const Safetensors& file, const QuantisationConfig& config, const std::string& name, int matrices,
                  int rows, int cols);

  [[nodiscard]] TensorOutline Outline() const;
  // Gives the codes row by row, with each group's columns together, and the scales as float32.
  [[nodiscard]] HostMatrix Read() const;

 private:
  const StoredTensor* Take(const char* suffix, std::initializer_list<std::string_view> types, bool is_needed = true);
  void ExpectWholeGroups() const;
  void ExpectScaleSpanMultiple(int columns) const;
  void FindFp8();
  void FindFp4();
  void FindInt4();
  void FindTransposedInt4();
  void FindBlocks(int64_t scale_rows, int64_t scale_cols);

  [[nodiscard]] int groups() const { return CeilDiv(matrix_.cols, matrix_.scale_span); }
  [[nodiscard]] std::vector<float> ReadScales() const;
  [[nodiscard]] uint32_t ZeroWord(size_t index) const;
  [[nodiscard]] std::vector<uint8_t> ReadZeros() const;
  [[nodiscard]] std::vector<int32_t> ReadColumnOrder() const;
  [[nodiscard]] std::vector<uint32_t> RearrangeCodes(std::span<const int32_t> column_order) const;

  const Safetensors* file_;
  const QuantisationConfig* config_;
  std::string module_;
  HostMatrix matrix_;
  int block_height_ = 1;
  // Of AWQ and GPTQ, whose tensors have a column for each of the matrix's rows.
  QuantisationConfig::Packing packing_ = QuantisationConfig::Packing::kNone;
  const StoredTensor* codes_;
  size_t stored_bytes_;
  const StoredTensor* scales_ = nullptr;
  const StoredTensor* zeros_ = nullptr;
  const StoredTensor* column_groups_ = nullptr;
  const StoredTensor* multiplier_ = nullptr;  // Of all the scales.
  const StoredTensor* divisor_ = nullptr;
};

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_QUANTISED_MATRIX_H_
