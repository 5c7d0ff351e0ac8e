#include "model/formats/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "kernels/error.h"
#include "model/formats/checkpoint.h"
#include "model/formats/file.h"
#include "model/formats/json.h"

// A file is a 64-bit length, a JSON header of that length, and the tensors' bytes with no gaps.
namespace rote {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used in place");

// Headers and indexes can have 100,000 keys, too many for Json's linear look-ups. Values of this type are only parsed
// and read, which does not recurse, so their depth needs no limit.
using SortedJson = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct StoredTensor {
  const MappedFile* file = nullptr;
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

ModelError Damaged(const std::filesystem::path& path, std::string_view reason) {
  return ModelError(fmt::format("{} is damaged: {}; delete it and download it again", path.string(), reason));
}

ModelError Truncated(const MappedFile& file, uint64_t needed_bytes) {
  return ModelError(
      fmt::format("{} is truncated: it has {} bytes and needs at least {}; delete it and download it again",
                  file.path().string(), file.bytes().size(), needed_bytes));
}

std::string FormatShape(std::span<const int64_t> shape) { return AbridgeJson(std::vector(shape.begin(), shape.end())); }

std::optional<DType> ParseDType(std::string_view name) {
  if (name == "F32") return DType::kF32;
  if (name == "F16") return DType::kF16;
  if (name == "BF16") return DType::kBF16;
  return std::nullopt;
}

// `factor` times all of `sizes`, unless that overflows.
std::optional<int64_t> Product(int64_t factor, std::span<const int64_t> sizes) {
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(factor, size, &factor)) return std::nullopt;
  }
  return factor;
}

std::optional<std::vector<int64_t>> ReadSizes(const SortedJson& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const SortedJson& size : *list) {
    if (!size.is_number_unsigned() || !std::in_range<int64_t>(size.get<uint64_t>())) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

std::string_view HeaderText(const MappedFile& file) {
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (text.starts_with("version https://git-lfs")) {
    throw ModelError(
        fmt::format("{} is a Git LFS pointer, not the weights; run `git lfs pull` there", file.path().string()));
  }
  uint64_t length = 0;
  if (text.size() < sizeof(length)) throw Truncated(file, sizeof(length));
  std::memcpy(&length, text.data(), sizeof(length));
  if (length > kMaxHeaderBytes) throw Damaged(file.path(), "it does not start with a safetensors header");
  if (length > text.size() - sizeof(length)) throw Truncated(file, sizeof(length) + length);
  return text.substr(sizeof(length), length);
}

StoredTensor ReadEntry(const MappedFile& file, size_t data_start, const std::string& name, const SortedJson& entry) {
  const auto bad_entry = [&](std::string_view fault) {
    return Damaged(file.path(), fmt::format("tensor {} has {}", AbridgeJson(name), fault));
  };
  const auto dtype = entry.find("dtype");
  const auto shape = ReadSizes(entry, "shape");
  const auto offsets = ReadSizes(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string()) throw bad_entry("no valid dtype");
  if (!shape) throw bad_entry("no valid shape");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) throw bad_entry("no valid data_offsets");
  const uint64_t end = data_start + offsets->back();
  if (end > file.bytes().size()) throw Truncated(file, end);

  const int64_t size = offsets->back() - offsets->front();
  StoredTensor tensor = {&file, dtype->get<std::string>(), *shape, file.bytes().subspan(end - size, size)};
  // Other types are refused only when asked for, as checkpoints carry buffers that nothing reads.
  if (const auto type = ParseDType(tensor.dtype); type && Product(SizeOf(*type), tensor.shape) != size) {
    throw bad_entry(fmt::format("{} bytes, which does not fit {} {}", size, tensor.dtype, FormatShape(tensor.shape)));
  }
  return tensor;
}

void CheckTensorsFillData(const MappedFile& file, size_t data_start, std::vector<std::span<const std::byte>> tensors) {
  std::ranges::sort(tensors, {}, [](auto bytes) { return std::pair(bytes.data(), bytes.size()); });
  std::span<const std::byte> rest = file.bytes().subspan(data_start);
  for (const auto bytes : tensors) {
    if (bytes.data() != rest.data()) throw Damaged(file.path(), "its tensors overlap or leave gaps");
    rest = rest.subspan(bytes.size());
  }
  if (!rest.empty()) throw Damaged(file.path(), fmt::format("{} bytes follow its last tensor", rest.size()));
}

class SafetensorsCheckpoint final : public Checkpoint {
 public:
  // `source` is the file to name when a tensor is missing.
  explicit SafetensorsCheckpoint(std::filesystem::path source) : source_(std::move(source)) {}

  void AddFile(const std::filesystem::path& path, std::span<const std::string> promised_tensors) {
    const MappedFile& file = files_.emplace_back(path);
    const std::string_view text = HeaderText(file);
    const SortedJson header = SortedJson::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!header.is_object()) throw Damaged(path, "its header is not a JSON object");

    const size_t data_start = sizeof(uint64_t) + text.size();
    std::vector<std::span<const std::byte>> extents;
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const auto [stored, is_new] = tensors_.try_emplace(name, ReadEntry(file, data_start, name, entry));
      if (!is_new) {
        throw ModelError(fmt::format("tensor {} is in both {} and {}", AbridgeJson(name),
                                     stored->second.file->path().string(), path.string()));
      }
      extents.push_back(stored->second.bytes);
    }
    CheckTensorsFillData(file, data_start, std::move(extents));
    for (const std::string& name : promised_tensors) {
      if (header.contains(name)) continue;
      throw ModelError(fmt::format("{} lacks tensor {}, which {} places there; download the model again", path.string(),
                                   AbridgeJson(name), kShardIndexFile));
    }
  }

  [[nodiscard]] std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    names.reserve(tensors_.size());
    for (const auto& [name, tensor] : tensors_) names.push_back(name);
    return names;
  }

  [[nodiscard]] bool Has(const std::string& name) const override { return tensors_.contains(name); }

  [[nodiscard]] std::span<const std::byte> Bytes(const std::string& name) const override {
    return tensors_.at(name).bytes;
  }

  [[nodiscard]] HostMatrix Get(const std::string& name, const std::vector<int64_t>& shape) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) {
      throw ModelError(fmt::format("{} has no tensor {}, which config.json calls for", source_.string(), name));
    }
    const StoredTensor& tensor = found->second;
    const auto unusable = [&](std::string_view reason) {
      return ModelError(fmt::format("{}: tensor {} {}", tensor.file->path().string(), name, reason));
    };
    const std::optional<DType> dtype = ParseDType(tensor.dtype);
    if (!dtype) throw unusable(fmt::format("has type {}; rote reads F32, F16 and BF16", AbridgeJson(tensor.dtype)));
    if (tensor.shape != shape) {
      throw unusable(
          fmt::format("has shape {}, but config.json calls for {}", FormatShape(tensor.shape), FormatShape(shape)));
    }
    const bool has_rows = shape.size() > 1;
    const int64_t rows = has_rows ? shape.front() : 1;
    const std::optional<int64_t> cols = Product(1, std::span(shape).subspan(has_rows ? 1 : 0));
    if (!std::in_range<int>(rows) || !cols || !std::in_range<int>(*cols)) throw unusable("is too large");
    return {tensor.bytes.data(), *dtype, static_cast<int>(rows), static_cast<int>(*cols)};
  }

 private:
  std::filesystem::path source_;
  std::list<MappedFile> files_;  // A list, as tensors point at them.
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace

std::map<std::string, std::vector<std::string>> ReadShardIndex(const std::filesystem::path& path) {
  const SortedJson index = SortedJson::parse(ReadModelFile(path), nullptr, /*allow_exceptions=*/false);
  if (!index.is_object()) throw Damaged(path, "it is not a JSON object");
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    throw Damaged(path, "it has no weight_map");
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [tensor, file] : weight_map->items()) {
    if (!file.is_string()) throw Damaged(path, fmt::format("tensor {} has no file name", AbridgeJson(tensor)));
    const auto& name = file.get_ref<const std::string&>();
    if (!IsPlainFileName(name)) {
      throw ModelError(
          fmt::format("{}: shard {} is not a file in the model's folder", path.string(), AbridgeJson(name)));
    }
    shards[name].push_back(tensor);
  }
  return shards;
}

std::unique_ptr<Checkpoint> Checkpoint::OpenFolder(const std::filesystem::path& folder) {
  if (const auto path = folder / kWeightsFile; FileExists(path)) {
    auto checkpoint = std::make_unique<SafetensorsCheckpoint>(path);
    checkpoint->AddFile(path, {});
    return checkpoint;
  }
  if (const auto path = folder / kShardIndexFile; FileExists(path)) {
    auto checkpoint = std::make_unique<SafetensorsCheckpoint>(path);
    for (const auto& [shard, tensors] : ReadShardIndex(path)) checkpoint->AddFile(folder / shard, tensors);
    return checkpoint;
  }
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!FileExists(folder / pickle)) continue;
    throw ModelError(fmt::format("{} has only {}, and rote reads safetensors; save the model again with transformers",
                                 folder.string(), pickle));
  }
  throw ModelError(fmt::format("{} has no weights: neither {} nor {}", folder.string(), kWeightsFile, kShardIndexFile));
}

}  // namespace rote
