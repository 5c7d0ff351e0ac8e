#ifndef ROTE_MODEL_WEIGHTS_SAFETENSORS_H_
#define ROTE_MODEL_WEIGHTS_SAFETENSORS_H_

#include <filesystem>
#include <initializer_list>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/weights/checkpoint.h"

namespace rote {

// Each shard's file name, which is a plain one, with the tensors that the index places there. Throws ModelError.
std::map<std::string, std::vector<std::string>> ReadShardIndex(const std::filesystem::path& path);

// Its bytes fit its shape, if its type is one that rote reads.
struct StoredTensor {
  const MappedFile* file = nullptr;
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;

  [[nodiscard]] std::optional<DType> float_type() const;

  // These throw ModelError that names the file and the tensor.
  [[noreturn]] void Refuse(std::string_view reason) const;
  void ExpectType(std::initializer_list<std::string_view> wanted) const;
  void ExpectShape(const std::vector<int64_t>& wanted) const;
};

// The tensors as they are stored.
class Safetensors final : public Checkpoint {
 public:
  explicit Safetensors(const std::filesystem::path& folder);
  Safetensors(const std::filesystem::path& folder, const char* only_file) : source_(folder / only_file) {
    AddFile(source_, {});
  }

  [[nodiscard]] std::vector<std::string> Names() const override;
  [[nodiscard]] bool Has(const std::string& name) const override { return tensors_.contains(name); }
  [[nodiscard]] const std::list<MappedFile>& Files() const override { return files_; }
  [[nodiscard]] std::span<const std::byte> Bytes(const std::string& name) const override { return Tensor(name).bytes; }
  [[nodiscard]] HostMatrix Get(const std::string& name, const std::vector<int64_t>& shape) const override;

  // Throws ModelError if there is none.
  [[nodiscard]] const StoredTensor& Tensor(const std::string& name) const;

 private:
  void AddFile(const std::filesystem::path& path, std::span<const std::string> promised_tensors);

  std::filesystem::path source_;  // The file to name when a tensor is missing.
  std::list<MappedFile> files_;   // A list, as tensors point at them.
  std::map<std::string, StoredTensor> tensors_;
  size_t header_bytes_ = 0;
};

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_SAFETENSORS_H_
