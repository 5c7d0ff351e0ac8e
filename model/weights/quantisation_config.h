#ifndef ROTE_MODEL_WEIGHTS_QUANTISATION_CONFIG_H_
#define ROTE_MODEL_WEIGHTS_QUANTISATION_CONFIG_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace rote {

// What a folder's settings say of its quantised tensors, where those cannot say it themselves.
struct QuantisationConfig {
  // How a tensor named qweight is packed.
  enum class Packing : uint8_t { kNone, kAwq, kGptq };

  Packing packing = Packing::kNone;
  // To each of GPTQ's zero points. If it is unknown, only symmetric matrices can be read.
  std::optional<int> added_to_zeros = 0;
  // Whether every int4 matrix has zero points, and a group for each column. One without would be misread.
  std::optional<bool> needs_zeros = {};
  std::optional<bool> needs_order = {};
  // The rows and the columns that may share a scale. They are needed where the last block of a matrix is short.
  std::vector<int> block_heights = {};
  std::vector<int> block_widths = {};
};

// Nothing if the folder is not quantised. Throws ModelError for a method or setting that rote does not read.
std::optional<QuantisationConfig> ReadQuantisationConfig(const std::filesystem::path& folder);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_QUANTISATION_CONFIG_H_
