#include "model/weights/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "kernels/error.h"
#include "model/support/file.h"
#include "model/support/folder_files.h"
#include "model/support/json.h"

// A file is a 64-bit length, a JSON header of that length, and the tensors' bytes with no gaps.
namespace rote {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used in place");

// Enough for 200,000 tensors, as 512 quantised experts in each of 60 layers have. They bound the time and memory that
// opening one takes.
constexpr size_t kMaxHeaderBytes = size_t{32} << 20;  // For the index, and for the headers of all shards together.
constexpr size_t kMaxShards = 1024;

Json ParseObject(const std::filesystem::path& path, std::string_view text) {
  try {
    return ParseModelJsonObject(text);
  } catch (const InputError& error) {
    throw DamagedFile(path, error.what());
  }
}

std::string FormatShape(std::span<const int64_t> shape) { return AbridgeJson(std::vector(shape.begin(), shape.end())); }

std::optional<int> ElementBytes(std::string_view type) {
  if (type == "U8" || type == "F8_E4M3" || type == "F8_E8M0") return 1;
  if (type == "F16" || type == "BF16") return 2;
  if (type == "F32" || type == "I32") return 4;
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
  StoredTensor tensor = {&file, name, dtype->get<std::string>(), *shape, std::as_bytes(std::span(bytes))};
  // Other types are refused only when asked for, as checkpoints carry buffers that nothing reads.
  if (const auto element = ElementBytes(tensor.dtype); element && Product(*element, tensor.shape) != size) {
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

std::optional<DType> StoredTensor::float_type() const {
  if (dtype == "F32") return DType::kF32;
  if (dtype == "F16") return DType::kF16;
  if (dtype == "BF16") return DType::kBF16;
  return std::nullopt;
}

void StoredTensor::Refuse(std::string_view reason) const {
  throw ModelError(fmt::format("{}: tensor {} {}", file->path().string(), name, reason));
}

void StoredTensor::ExpectType(std::initializer_list<std::string_view> wanted) const {
  if (std::ranges::count(wanted, dtype) > 0) return;
  Refuse(fmt::format("has type {}; expected {}", AbridgeJson(dtype), fmt::join(wanted, " or ")));
}

void StoredTensor::ExpectShape(const std::vector<int64_t>& wanted) const {
  if (shape == wanted) return;
  Refuse(fmt::format("has shape {}, but config.json calls for {}", FormatShape(shape), FormatShape(wanted)));
}

Safetensors::Safetensors(const std::filesystem::path& folder) : source_(folder / kWeightsFile) {
  if (FileExists(source_)) {
    AddFile(source_, {});
    return;
  }
  source_ = folder / kShardIndexFile;
  if (FileExists(source_)) {
    for (const auto& [shard, tensors] : ReadShardIndex(source_)) AddFile(folder / shard, tensors);
    return;
  }
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!FileExists(folder / pickle)) continue;
    throw ModelError(fmt::format("{} has only {}, and rote reads safetensors; save the model again with transformers",
                                 folder.string(), pickle));
  }
  throw ModelError(fmt::format("{} has no weights: neither {} nor {}", folder.string(), kWeightsFile, kShardIndexFile));
}

void Safetensors::AddFile(const std::filesystem::path& path, std::span<const std::string> promised_tensors) {
  const MappedFile& file = files_.emplace_back(path);
  const std::string_view text = HeaderText(file, kMaxHeaderBytes - header_bytes_);
  header_bytes_ += text.size();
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

std::vector<std::string> Safetensors::Names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) names.push_back(name);
  return names;
}

const StoredTensor& Safetensors::Tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found != tensors_.end()) return found->second;
  throw ModelError(fmt::format("{} has no tensor {}, which config.json calls for", source_.string(), name));
}

HostMatrix Safetensors::Get(const std::string& name, const std::vector<int64_t>& shape) const {
  const StoredTensor& tensor = Tensor(name);
  const std::optional<DType> dtype = tensor.float_type();
  if (!dtype) tensor.Refuse(fmt::format("has type {}; rote reads F32, F16 and BF16 here", AbridgeJson(tensor.dtype)));
  tensor.ExpectShape(shape);
  const bool has_rows = shape.size() > 1;
  const int64_t rows = has_rows ? shape.front() : 1;
  const std::optional<int64_t> cols = Product(1, std::span(shape).subspan(has_rows ? 1 : 0));
  if (!std::in_range<int>(rows) || !cols || !std::in_range<int>(*cols)) tensor.Refuse("is too large");
  return {tensor.bytes.data(), *dtype, static_cast<int>(rows), static_cast<int>(*cols)};
}

}  // namespace rote
