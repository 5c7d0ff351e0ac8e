#ifndef ROTE_MODEL_WEIGHTS_CHECKPOINT_H_
#define ROTE_MODEL_WEIGHTS_CHECKPOINT_H_

#include <cstdint>
#include <filesystem>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/tensor.h"
#include "model/support/file.h"

namespace rote {

struct TensorOutline {
  HostMatrix matrix;  // Its shape and type are right, but its pointers may only be compared with null.
  size_t stored_bytes = 0;
};

// A model's tensors by name, in memory-mapped files. Failures throw ModelError that names the file and the tensor.
class Checkpoint {
 public:
  // Opens model.safetensors, or the shards that model.safetensors.index.json lists. If the folder's settings say that
  // they are quantised, the tensors that make up one matrix appear as one, NAME.weight.
  static std::unique_ptr<Checkpoint> OpenFolder(const std::filesystem::path& folder);

  virtual ~Checkpoint() = default;

  [[nodiscard]] virtual std::vector<std::string> Names() const = 0;
  [[nodiscard]] virtual bool Has(const std::string& name) const = 0;

  [[nodiscard]] virtual const std::list<MappedFile>& Files() const = 0;

  // What was read from the tensors holds only if this does not throw afterwards.
  void RefuseIfChanged() const {
    for (const MappedFile& file : Files()) file.RefuseIfChanged();
  }

  // A tensor that Names lists, as it is stored, whatever its type and shape.
  [[nodiscard]] virtual std::span<const std::byte> Bytes(const std::string& name) const = 0;

  // The tensor, which must have this shape. Its first axis becomes the rows; a vector is one row.
  [[nodiscard]] virtual HostMatrix Get(const std::string& name, const std::vector<int64_t>& shape) const = 0;

  // Checks the types and shapes as Get does, but reads no contents.
  [[nodiscard]] virtual TensorOutline Outline(const std::string& name, const std::vector<int64_t>& shape) const {
    const HostMatrix matrix = Get(name, shape);
    return {matrix, matrix.bytes()};
  }
};

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_CHECKPOINT_H_
