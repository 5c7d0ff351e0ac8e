#ifndef ROTE_MODEL_WEIGHTS_GGUF_H_
#define ROTE_MODEL_WEIGHTS_GGUF_H_

#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "model/support/file.h"
#include "model/weights/checkpoint.h"

namespace rote {

// The paths of all parts, if `path` ends as in -00001-of-00003.gguf; otherwise only itself.
std::vector<std::filesystem::path> GgufParts(const std::filesystem::path& path);

struct GgufAllowance;

// A GGUF file or set of parts: metadata and tensors. Failures throw ModelError that names the file.
class GgufFile final : public Checkpoint {
 public:
  using Numbers = std::vector<double>;
  using Strings = std::vector<std::string_view>;
  // Numbers of every width are doubles, as are the booleans in a list. Strings are views of the file, and unchecked.
  using Value = std::variant<bool, double, std::string_view, Numbers, Strings>;
  using Metadata = std::map<std::string_view, Value>;

  struct Tensor {
    HostMatrix rows;             // All of them, over any outer axes.
    std::vector<int64_t> shape;  // The length of a row comes last.
  };

  // `path` may be any of the parts.
  explicit GgufFile(const std::filesystem::path& path);
  // The header of one part, whose file may end there. Throws TruncatedFile if it ends earlier.
  static GgufFile OpenHeader(const std::filesystem::path& path) { return {path, HeaderOnly()}; }

  [[nodiscard]] const std::filesystem::path& path() const { return parts_.front().path(); }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }

  // Null if the key is absent.
  template <typename T>
  [[nodiscard]] const T* Find(std::string_view key) const {
    const auto found = metadata_.find(key);
    if (found == metadata_.end()) return nullptr;
    if (!std::holds_alternative<T>(found->second)) Refuse(key, "that is the wrong type");
    return &std::get<T>(found->second);
  }

  template <typename T>
  [[nodiscard]] T ValueOr(std::string_view key, T fallback) const {
    const T* value = Find<T>(key);
    return value == nullptr ? fallback : *value;
  }

  template <typename T>
  [[nodiscard]] const T& Required(std::string_view key) const {
    const T* value = Find<T>(key);
    if (value == nullptr) Refuse(key, "it is required");
    return *value;
  }

  // "FILE: KEY is VALUE; REASON"
  [[noreturn]] void Refuse(std::string_view key, std::string_view reason) const;

  // The token that tokenizer.ggml.ROLE_token_id names, or `fallback` without that key. -1 stands for none.
  [[nodiscard]] int32_t TokenId(std::string_view role, int32_t fallback = -1) const;

  // All that precedes the tensors' data, in each part.
  [[nodiscard]] const Strings& headers() const { return headers_; }
  [[nodiscard]] bool has_data() const { return has_data_; }

  [[nodiscard]] const std::list<MappedFile>& Files() const override { return parts_; }
  [[nodiscard]] std::vector<std::string> Names() const override;
  [[nodiscard]] bool Has(const std::string& name) const override { return tensors_.contains(name); }
  [[nodiscard]] std::span<const std::byte> Bytes(const std::string& name) const override;
  [[nodiscard]] HostMatrix Get(const std::string& name, const std::vector<int64_t>& shape) const override;

 private:
  struct HeaderOnly {};

  GgufFile(const std::filesystem::path& path, HeaderOnly /*tag*/);
  Metadata AddPart(const std::filesystem::path& path, GgufAllowance& allowance);

  std::list<MappedFile> parts_;
  bool has_data_ = true;
  Strings headers_;
  Metadata metadata_;
  std::map<std::string, Tensor> tensors_;
};

// Text from a file, quoted on one short line.
std::string QuoteGgufText(std::string_view text);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_GGUF_H_
