#include "model/weights/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "kernels/error.h"
#include "model/support/file.h"
#include "model/support/json.h"
#include "model/weights/checkpoint.h"

// A file is a 64-bit length, a JSON header of that length, and the tensors' bytes with no gaps.
namespace rote {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used in place");

// Far above what a model without experts needs. They bound the time and memory that opening one takes.
constexpr size_t kMaxHeaderBytes = size_t{4} << 20;  // For the index, and for the headers of all shards together.
constexpr size_t kMaxShards = 1024;

struct StoredTensor {
  const MappedFile* file = nullptr;
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

Json ParseObject(const std::filesystem::path& path, std::string_view text) {
  try {
    Json value = ParseJson(text, {.non_finite = true});
    if (!value.is_object()) throw InputError("expected a JSON object");
    return value;
  } catch (const InputError& error) {
    throw DamagedFile(path, error.what());
  }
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

std::optional<std::vector<int64_t>> ReadSizes(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || !std::in_range<int64_t>(size.get<uint64_t>())) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

std::string_view HeaderText(const MappedFile& file, size_t max_bytes) {
  constexpr uint64_t kFormatsLimit = 100'000'000;
  file.RefuseLfsPointer();
  uint64_t length = 0;
  std::memcpy(&length, file.Slice(0, sizeof(length)).data(), sizeof(length));
  if (length > kFormatsLimit) throw DamagedFile(file.path(), "it does not start with a safetensors header");
  if (length > max_bytes) {
    throw ModelError(fmt::format("{} has a header of {} bytes; the limit is {} for all of a model's files",
                                 file.path().string(), length, FormatBytes(kMaxHeaderBytes)));
  }
  return file.Slice(sizeof(length), length);
}

StoredTensor ReadEntry(const MappedFile& file, size_t data_start, const std::string& name, const Json& entry) {
  const auto bad_entry = [&](std::string_view fault) {
    return DamagedFile(file.path(), fmt::format("tensor {} has {}", AbridgeJson(name), fault));
  };
  const auto dtype = entry.find("dtype");
  const auto shape = ReadSizes(entry, "shape");
  const auto offsets = ReadSizes(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string()) throw bad_entry("no valid dtype");
  if (!shape) throw bad_entry("no valid shape");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) throw bad_entry("no valid data_offsets");

  const int64_t size = offsets->back() - offsets->front();
  const std::string_view bytes = file.Slice(data_start + offsets->front(), size);
  StoredTensor tensor = {&file, dtype->get<std::string>(), *shape, std::as_bytes(std::span(bytes))};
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
    if (bytes.data() != rest.data()) throw DamagedFile(file.path(), "its tensors overlap or leave gaps");
    rest = rest.subspan(bytes.size());
  }
  if (!rest.empty()) throw DamagedFile(file.path(), fmt::format("{} bytes follow its last tensor", rest.size()));
}

class SafetensorsCheckpoint final : public Checkpoint {
 public:
  // `source` is the file to name when a tensor is missing.
  explicit SafetensorsCheckpoint(std::filesystem::path source) : source_(std::move(source)) {}

  void AddFile(const std::filesystem::path& path, std::span<const std::string> promised_tensors) {
    const MappedFile& file = files_.emplace_back(path);
    const std::string_view text = HeaderText(file, header_bytes_left_);
    header_bytes_left_ -= text.size();
    const Json header = ParseObject(path, text);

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
      if (Has(name) && tensors_.at(name).file == &file) continue;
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

  [[nodiscard]] const std::list<MappedFile>& Files() const override { return files_; }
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
  size_t header_bytes_left_ = kMaxHeaderBytes;
};

}  // namespace

std::map<std::string, std::vector<std::string>> ReadShardIndex(const std::filesystem::path& path) {
  const Json index = ParseObject(path, ReadWholeFile(path, kMaxHeaderBytes));
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    throw DamagedFile(path, "it has no weight_map");
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [tensor, file] : weight_map->items()) {
    if (!file.is_string()) throw DamagedFile(path, fmt::format("tensor {} has no file name", AbridgeJson(tensor)));
    const auto& name = file.get_ref<const std::string&>();
    if (!IsPlainFileName(name)) {
      throw ModelError(
          fmt::format("{}: shard {} is not a file in the model's folder", path.string(), AbridgeJson(name)));
    }
    shards[name].push_back(tensor);
    if (shards.size() > kMaxShards) throw ModelError(fmt::format("{} lists over {} shards", path.string(), kMaxShards));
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
