#include "model/weights/gguf.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>
#include <tuple>
#include <utility>

#include "kernels/error.h"

// A part is "GGUF", a version, two counts, the metadata, a table of tensors, padding, and the tensors' aligned data.
namespace rote {

// What all of a model's parts may hold together: far above any real file's needs. It bounds the time and memory that
// headers can ask for.
struct GgufAllowance {
  struct Limit {
    std::string_view items;
    uint64_t most;
    uint64_t used = 0;
  };

  Limit header_bytes = {"bytes before the tensors", 1 << 26};
  Limit tensors = {"tensors", 1 << 16};
  Limit keys = {"keys", 1 << 16};
  Limit list_items = {"items in lists", 1 << 24};
};

namespace {

// NOLINTNEXTLINE(performance-enum-size): as stored.
enum class ValueType : uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kList, kU64, kI64, kF64 };

// By ggml's numbers. Those that rote reads are spelt as NameOf spells them.
constexpr auto kTensorTypes = std::to_array<std::string_view>({
    "f32",   "f16",    "q4_0",  "q4_1", "",     "",        "q5_0",   "q5_1",    "q8_0",  "q8_1",   "q2_k",
    "q3_k",  "q4_k",   "q5_k",  "q6_k", "q8_k", "iq2_xxs", "iq2_xs", "iq3_xxs", "iq1_s", "iq4_nl", "iq3_s",
    "iq2_s", "iq4_xs", "i8",    "i16",  "i32",  "i64",     "f64",    "iq1_m",   "bf16",  "",       "",
    "",      "tq1_0",  "tq2_0", "",     "",     "",        "mxfp4",  "nvfp4",   "q1_0",
});

constexpr int kMaxParts = 1024;

uint64_t Spend(GgufAllowance::Limit& limit, uint64_t count, const std::filesystem::path& path) {
  if (count > limit.most - limit.used) {
    throw ModelError(
        fmt::format("{} is damaged or too large: it claims over {} {}", path.string(), limit.most, limit.items));
  }
  limit.used += count;
  return count;
}

struct TableEntry {
  std::string_view name;
  GgufFile::Tensor tensor;
  uint64_t offset = 0;
};

class HeaderReader {
 public:
  HeaderReader(const MappedFile& file, GgufAllowance& allowance)
      : file_(&file), allowance_(&allowance), path_(file.path().string()) {}

  [[nodiscard]] std::string_view header() const { return file_->Slice(0, offset_); }

  [[noreturn]] void Fail(std::string_view fault) const { throw DamagedFile(path_, fault); }

  void ReadSignature() {
    file_->RefuseLfsPointer();
    if (Take(4) != "GGUF") throw ModelError(fmt::format("{} is not a GGUF file: it does not start with GGUF", path_));
    if (const auto version = Read<uint32_t>(); version != 2 && version != 3) {
      throw ModelError(fmt::format("{} has GGUF version {}; rote reads 2 and 3, little-endian", path_, version));
    }
  }

  uint64_t ReadCount(GgufAllowance::Limit& limit) { return Spend(limit, Read<uint64_t>(), file_->path()); }

  GgufFile::Metadata ReadMetadata(uint64_t count) {
    GgufFile::Metadata metadata;
    while (metadata.size() < count) {
      const std::string_view key = ReadName();
      if (!metadata.try_emplace(key, ReadValue()).second) Fail(fmt::format("it has the key {} twice", key));
    }
    return metadata;
  }

  TableEntry ReadTableEntry() {
    const std::string_view name = ReadName();
    const auto axes = Read<uint32_t>();
    if (axes < 1 || axes > 4) Fail(fmt::format("tensor {} has {} axes", name, axes));
    std::array<int, 4> sizes = {1, 1, 1, 1};  // The length of a row comes first.
    for (int& size : std::span(sizes).first(axes)) {
      const auto stored = Read<uint64_t>();
      if (stored == 0 || !std::in_range<int>(stored)) Fail(fmt::format("tensor {} has an axis of {}", name, stored));
      size = static_cast<int>(stored);
    }
    int64_t rows = 1;
    for (const int size : std::span(sizes).subspan(1)) {
      rows *= size;
      if (!std::in_range<int>(rows)) Fail(fmt::format("tensor {} has {} rows or more", name, rows));
    }
    const DType dtype = ReadTensorType(name);
    if (sizes[0] % BlockElements(dtype) != 0) {
      Fail(fmt::format("tensor {} has rows of {}, which are not whole {} blocks", name, sizes[0], NameOf(dtype)));
    }
    return {name,
            {{.dtype = dtype, .rows = static_cast<int>(rows), .cols = sizes[0]}, {sizes.rend() - axes, sizes.rend()}},
            Read<uint64_t>()};
  }

 private:
  std::string_view Take(uint64_t size) {
    const std::string_view bytes = file_->Slice(offset_, size);
    offset_ += Spend(allowance_->header_bytes, size, file_->path());
    return bytes;
  }

  template <typename T>
  T Read() {
    T value{};
    Take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::string_view ReadString() { return Take(Read<uint64_t>()); }

  // Messages print names as they are.
  std::string_view ReadName() {
    const std::string_view name = ReadString();
    if (name.empty() || name.size() > 256 || !std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~'; })) {
      Fail(fmt::format("{} is no name for a key or a tensor", QuoteGgufText(name)));
    }
    return name;
  }

  double ReadNumber(ValueType type) {
    switch (type) {
      case ValueType::kBool:
      case ValueType::kU8:
        return Read<uint8_t>();
      case ValueType::kI8:
        return Read<int8_t>();
      case ValueType::kU16:
        return Read<uint16_t>();
      case ValueType::kI16:
        return Read<int16_t>();
      case ValueType::kU32:
        return Read<uint32_t>();
      case ValueType::kI32:
        return Read<int32_t>();
      case ValueType::kU64:
        return static_cast<double>(Read<uint64_t>());
      case ValueType::kI64:
        return static_cast<double>(Read<int64_t>());
      case ValueType::kF32:
        return Read<float>();
      case ValueType::kF64:
        return Read<double>();
      default:
        Fail(fmt::format("the value at byte {} has the type {}", offset_, static_cast<uint32_t>(type)));
    }
  }

  GgufFile::Value ReadValue() {
    const auto type = Read<ValueType>();
    if (type == ValueType::kString) return ReadString();
    if (type == ValueType::kBool) return ReadNumber(type) != 0;
    if (type != ValueType::kList) return ReadNumber(type);

    const auto item_type = Read<ValueType>();
    const uint64_t count = ReadCount(allowance_->list_items);
    std::ignore = file_->Slice(offset_, count);  // A short file must not ask for much memory.
    if (item_type == ValueType::kString) {
      GgufFile::Strings strings(count);
      for (std::string_view& item : strings) item = ReadString();
      return strings;
    }
    GgufFile::Numbers numbers(count);
    for (double& item : numbers) item = ReadNumber(item_type);
    return numbers;
  }

  DType ReadTensorType(std::string_view tensor) {
    const auto number = Read<uint32_t>();
    const std::string_view name = number < kTensorTypes.size() ? kTensorTypes[number] : "";
    std::vector<std::string_view> supported;
    for (int dtype = 0; dtype <= static_cast<int>(DType::kMxfp4Blocks); ++dtype) {
      if (supported.emplace_back(NameOf(static_cast<DType>(dtype))) == name) return static_cast<DType>(dtype);
    }
    throw ModelError(fmt::format("{}: tensor {} has type {}; rote reads {}", path_, tensor,
                                 name.empty() ? std::to_string(number) : std::string(name),
                                 fmt::join(supported, ", ")));
  }

  const MappedFile* file_;
  GgufAllowance* allowance_;
  std::string path_;
  uint64_t offset_ = 0;
};

// NaN if the key holds something else.
double NumberOr(const GgufFile::Metadata& metadata, std::string_view key, double fallback) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return fallback;
  return std::holds_alternative<double>(found->second) ? std::get<double>(found->second) : std::nan("");
}

std::string Describe(const GgufFile::Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* number = std::get_if<double>(&value)) return fmt::format("{:.10g}", *number);
  if (const auto* text = std::get_if<std::string_view>(&value)) return QuoteGgufText(*text);
  return "a list";
}

}  // namespace

std::string QuoteGgufText(std::string_view text) {
  constexpr size_t kMaxBytes = 60;
  std::string quoted = "\"";
  for (const char c : text.substr(0, kMaxBytes)) {
    quoted += c >= ' ' && c <= '~' ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return quoted + (text.size() > kMaxBytes ? "...\"" : "\"");
}

std::vector<std::filesystem::path> GgufParts(const std::filesystem::path& path) {
  const auto ending = [](int part, int count) { return fmt::format("-{:05}-of-{:05}.gguf", part, count); };
  const std::string name = path.string();
  const size_t stem = name.size() - std::min(name.size(), ending(0, 0).size());
  int count = 0;
  if (stem > 0) std::from_chars(&name[stem + 10], &name[stem + 15], count);
  if (count > kMaxParts) throw ModelError(fmt::format("{} has {} parts; the limit is {}", name, count, kMaxParts));
  std::vector<std::filesystem::path> parts;
  for (int part = 1; part <= count; ++part) parts.emplace_back(name.substr(0, stem) + ending(part, count));
  return std::ranges::count(parts, path) == 1 ? parts : std::vector{path};
}

GgufFile::GgufFile(const std::filesystem::path& path) {
  const std::vector<std::filesystem::path> paths = GgufParts(path);
  GgufAllowance allowance;
  for (int index = 0; index < std::ssize(paths); ++index) {
    Metadata metadata = AddPart(paths[index], allowance);
    // Parts that were merged again have a count of 0.
    const double count = std::max(NumberOr(metadata, "split.count", 1), 1.0);
    if (const double stated = NumberOr(metadata, "split.no", 0);
        stated != index || count != static_cast<double>(paths.size())) {
      throw ModelError(fmt::format("{} is part {} of {}, which its name must say, as in NAME-00001-of-00002.gguf",
                                   paths[index].string(), stated + 1, count));
    }
    if (index == 0) metadata_ = std::move(metadata);
  }
  if (const auto found = static_cast<double>(tensors_.size()); ValueOr("split.tensors.count", found) != found) {
    Refuse("split.tensors.count", fmt::format("the parts hold {}, so download them again", found));
  }
}

GgufFile::GgufFile(const std::filesystem::path& path, HeaderOnly /*tag*/) : has_data_(false) {
  GgufAllowance allowance;
  metadata_ = AddPart(path, allowance);
}

GgufFile::Metadata GgufFile::AddPart(const std::filesystem::path& path, GgufAllowance& allowance) {
  const MappedFile& file = parts_.emplace_back(path);
  HeaderReader reader(file, allowance);
  reader.ReadSignature();
  std::vector<TableEntry> table(reader.ReadCount(allowance.tensors));
  Metadata metadata = reader.ReadMetadata(reader.ReadCount(allowance.keys));
  for (TableEntry& entry : table) entry = reader.ReadTableEntry();
  headers_.push_back(reader.header());

  const double stated = NumberOr(metadata, "general.alignment", 32);
  const uint64_t alignment = stated >= 1 && stated <= 1 << 30 ? static_cast<uint64_t>(stated) : 0;
  if (!std::has_single_bit(alignment)) reader.Fail(fmt::format("general.alignment is {}, not a power of two", stated));

  const auto data_start = RoundUp<uint64_t>(reader.header().size(), alignment);
  uint64_t end = 0;
  std::ranges::sort(table, {}, &TableEntry::offset);
  for (auto& [name, tensor, offset] : table) {
    HostMatrix& matrix = tensor.rows;
    if (offset != RoundUp(end, alignment)) reader.Fail(fmt::format("tensor {} overlaps another or leaves a gap", name));
    if (has_data_) {
      matrix.data = reinterpret_cast<const std::byte*>(file.Slice(data_start + offset, matrix.bytes()).data());
    }
    end = offset + matrix.bytes();
    if (!tensors_.try_emplace(std::string(name), tensor).second) {
      reader.Fail(fmt::format("tensor {} comes twice", name));
    }
  }
  return metadata;
}

void GgufFile::Refuse(std::string_view key, std::string_view reason) const {
  const auto found = metadata_.find(key);
  throw ModelError(fmt::format("{}: {} is {}; {}", path().string(), key,
                               found == metadata_.end() ? "missing" : Describe(found->second), reason));
}

int32_t GgufFile::TokenId(std::string_view role, int32_t fallback) const {
  const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
  const auto id = ValueOr<double>(key, fallback);
  if (id == -1 || id == std::numeric_limits<uint32_t>::max()) return -1;
  const size_t tokens = Required<Strings>("tokenizer.ggml.tokens").size();
  if (id < 0 || id >= static_cast<double>(tokens) || id != std::floor(id)) {
    Refuse(key, fmt::format("the vocabulary has {} tokens", tokens));
  }
  return static_cast<int32_t>(id);
}

std::vector<std::string> GgufFile::Names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) names.push_back(name);
  return names;
}

std::span<const std::byte> GgufFile::Bytes(const std::string& name) const {
  const HostMatrix& tensor = tensors_.at(name).rows;
  return {tensor.data, tensor.bytes()};
}

HostMatrix GgufFile::Get(const std::string& name, const std::vector<int64_t>& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw ModelError(fmt::format("{} has no tensor {}, which its metadata calls for", path().string(), name));
  }
  auto [tensor, stored] = found->second;
  // The converter drops axes of length 1.
  const auto long_axes = std::views::filter([](int64_t size) { return size != 1; });
  if (!std::ranges::equal(stored | long_axes, shape | long_axes) || stored.back() != shape.back()) {
    throw ModelError(fmt::format("{}: tensor {} has shape [{}], but the metadata calls for [{}]", path().string(), name,
                                 fmt::join(stored, ","), fmt::join(shape, ",")));
  }
  const int64_t rows = shape.size() > 1 ? shape.front() : 1;
  const int64_t cols = tensor.rows / rows * tensor.cols;
  if (!std::in_range<int>(cols)) throw ModelError(fmt::format("{}: tensor {} is too large", path().string(), name));
  tensor.rows = static_cast<int>(rows);
  tensor.cols = static_cast<int>(cols);
  return tensor;
}

}  // namespace rote
