#include "model/weights/quantisation_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <string>

#include "model/support/ascii.h"
#include "model/support/config.h"
#include "model/support/file.h"
#include "model/support/folder_files.h"

namespace rote {
namespace {

using Packing = QuantisationConfig::Packing;
constexpr Bounds<int> kSizes = {-1, 1 << 30};  // -1: a whole row.

// Returns the value in lower case. An absent key counts as the first of `known`.
std::string OneOf(const Config& config, std::string_view key, std::initializer_list<std::string_view> known) {
  const std::string value = AsciiLowerCase(config.String(key, *known.begin()));
  if (std::ranges::count(known, value) == 0) config.Refuse(key, fmt::format("rote reads {}", fmt::join(known, ", ")));
  return value;
}

void AddBlock(const Config& config, std::string_view key, QuantisationConfig& read) {
  const std::vector<int> sides = config.Ints(key, {1, kSizes.max});
  if (sides.empty()) return;
  if (sides.size() != 2) config.Refuse(key, "expected two sizes");
  read.block_heights.push_back(sides[0]);
  read.block_widths.push_back(sides[1]);
}

void AddGroupSize(const Config& config, QuantisationConfig& read) {
  if (const int size = config.Int("group_size", kSizes, -1); size > 0) read.block_widths.push_back(size);
}

QuantisationConfig ReadFourBits(const Config& config, Packing packing, std::optional<int> added_to_zeros = 0) {
  if (config.Int("bits", kSizes, 4) != 4) config.Refuse("bits", "rote reads 4");
  QuantisationConfig read{packing, added_to_zeros};
  AddGroupSize(config, read);
  return read;
}

QuantisationConfig ReadAwq(const Config& config) {
  for (const char* key : {"version", "format"}) OneOf(config, key, {"gemm"});
  if (!config.Bool("zero_point", true)) config.Refuse("zero_point", "rote reads AWQ with zero points");
  return ReadFourBits(config, Packing::kAwq);
}

QuantisationConfig ReadGptq(const Config& config) {
  if (config.IsActive("is_marlin_format")) config.Refuse("is_marlin_format", "rote reads GPTQ's own packing");
  const char* key = config.Has("checkpoint_format") ? "checkpoint_format" : "format";
  QuantisationConfig read =
      ReadFourBits(config, Packing::kGptq, OneOf(config, key, {"gptq", "gptq_v2"}) == "gptq" ? 1 : 0);
  read.needs_order = config.Bool("desc_act", false) && !config.Bool("static_groups", false);
  return read;
}

QuantisationConfig ReadAutoRound(const Config& config) {
  const char* key = config.Has("packing_format") ? "packing_format" : "backend";
  if (!config.Has(key)) config.Refuse("packing_format", "rote needs it to read the zero points");
  OneOf(config, "data_type", {"int"});
  const std::string format = OneOf(config, key,
                                   {"auto_round:auto_gptq", "auto_gptq", "auto_round:gptq", "auto_round:gptqmodel",
                                    "auto_round", "auto_round:auto_awq", "auto_awq"});
  if (format.ends_with("awq")) return ReadFourBits(config, Packing::kAwq);
  return ReadFourBits(config, Packing::kGptq, format.ends_with("auto_gptq") ? std::optional(1) : std::nullopt);
}

// The other kind of act-order leaves each group's columns together.
bool ScattersGroups(const Config& weights) {
  if (!weights.IsString("actorder")) return weights.Bool("actorder", false);
  const std::string order = OneOf(weights, "actorder", {"group", "dynamic", "weight", "static"});
  return order == "group" || order == "dynamic";
}

QuantisationConfig ReadCompressedTensors(const Config& config) {
  if (config.IsActive("transform_config")) config.Refuse("transform_config", "rote does not apply transforms");
  OneOf(config.Object("sparsity_config"), "format", {"dense"});
  const auto check_format = [](const Config& holder) {
    OneOf(holder, "format",
          {"float-quantized", "naive-quantized", "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
           "mixed-precision", "dense"});
  };
  check_format(config);
  QuantisationConfig read;
  const Config groups = config.Object("config_groups");
  for (const std::string& name : groups.Keys()) {
    const Config group = groups.Object(name);
    if (!group.Has("weights")) continue;
    check_format(group);
    const Config weights = group.Object("weights");
    const int bits = weights.Int("num_bits", kSizes, 8);
    const bool is_float = OneOf(weights, "type", {"int", "float"}) == "float";
    if (bits != 4 && (bits != 8 || !is_float)) weights.Refuse("num_bits", "rote reads FP8, FP4 and 4-bit integers");
    const bool is_symmetric = weights.Bool("symmetric", true);
    if (is_float && !is_symmetric) weights.Refuse("symmetric", "rote reads symmetric floats");
    if (!is_float) {
      read.needs_zeros = read.needs_zeros.value_or(true) && !is_symmetric;
      read.needs_order = read.needs_order.value_or(true) && ScattersGroups(weights);
    }
    AddGroupSize(weights, read);
    AddBlock(weights, "block_structure", read);
  }
  return read;
}

QuantisationConfig ReadModelopt(const Config& config) {
  OneOf(config, "quant_algo", {"fp8", "fp8_per_channel_per_token", "nvfp4", "w4a16_nvfp4", "mixed_precision"});
  return {};
}

QuantisationConfig ReadMethod(const Config& config) {
  if (!config.Has("quant_method")) {
    if (config.Has("quant_algo")) return ReadModelopt(config);
    config.Refuse("quant_method", "rote does not read MLX's weights, nor others that name no method");
  }
  const std::string method =
      OneOf(config, "quant_method", {"fp8", "compressed-tensors", "modelopt", "awq", "gptq", "auto-round", "mxfp4"});
  if (method == "compressed-tensors") return ReadCompressedTensors(config);
  if (method == "modelopt") return ReadModelopt(config);
  if (method == "awq") return ReadAwq(config);
  if (method == "gptq") return ReadGptq(config);
  if (method == "auto-round") return ReadAutoRound(config);
  QuantisationConfig read;
  AddBlock(config, "weight_block_size", read);
  return read;
}

}  // namespace

std::optional<QuantisationConfig> ReadQuantisationConfig(const std::filesystem::path& folder) {
  if (FileExists(folder / kConfigFile)) {
    const Config config(folder / kConfigFile);
    for (const Config& holder : {config, config.Object("text_config")}) {
      for (const char* key : {"quantization_config", "compression_config"}) {
        if (holder.IsActive(key)) return ReadMethod(holder.Object(key));
      }
    }
  }
  if (!FileExists(folder / kModeloptFile)) return std::nullopt;
  return ReadModelopt(Config(folder / kModeloptFile).Object("quantization"));
}

}  // namespace rote
