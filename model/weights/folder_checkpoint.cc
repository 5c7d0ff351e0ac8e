#include <algorithm>
#include <array>

#include "model/weights/checkpoint.h"
#include "model/weights/quantised_matrix.h"

namespace rote {
namespace {

// Scales for activations and the cache. rote scales each row of activations by itself, and does not quantise its cache.
constexpr auto kUnusedScales =
    std::to_array<std::string_view>({"input_scale", "input_zero_point", "input_global_scale", "activation_scale",
                                     "output_scale", "q_scale", "k_scale", "v_scale", "kv_scale", "prob_output_scale"});

std::string ModuleOf(const std::string& name) { return name.substr(0, name.rfind('.')); }

class FolderCheckpoint final : public Checkpoint {
 public:
  explicit FolderCheckpoint(const std::filesystem::path& folder)
      : config_(ReadQuantisationConfig(folder)), file_(folder) {}

  [[nodiscard]] std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    for (const std::string& name : file_.Names()) {
      const StoredTensor* codes = config_ ? QuantisedMatrix::FindCodes(file_, ModuleOf(name)) : nullptr;
      if (codes != nullptr && codes->name == name) {
        names.push_back(ModuleOf(name) + ".weight");
      } else if (const std::string stem = name.substr(0, name.rfind('_'));
                 codes == nullptr && StackOf(stem) != nullptr &&
                 (name == stem + "_blocks" || name == stem + "_scales")) {
        if (name.ends_with("_blocks")) names.push_back(stem);
      } else if (!config_ || !IsCompanion(name, codes)) {
        names.push_back(name);
      }
    }
    return names;
  }

  [[nodiscard]] bool Has(const std::string& name) const override { return file_.Has(name) || CodesOf(name) != nullptr; }
  [[nodiscard]] const std::list<MappedFile>& Files() const override { return file_.Files(); }

  [[nodiscard]] std::span<const std::byte> Bytes(const std::string& name) const override {
    return file_.Has(name) ? file_.Bytes(name) : CodesOf(name)->bytes;
  }

  [[nodiscard]] HostMatrix Get(const std::string& name, const std::vector<int64_t>& shape) const override {
    const std::optional<QuantisedMatrix> matrix = FindQuantised(name, shape);
    return matrix ? matrix->Read() : file_.Get(name, shape);
  }

  [[nodiscard]] TensorOutline Outline(const std::string& name, const std::vector<int64_t>& shape) const override {
    const std::optional<QuantisedMatrix> matrix = FindQuantised(name, shape);
    return matrix ? matrix->Outline() : file_.Outline(name, shape);
  }

 private:
  [[nodiscard]] const StoredTensor* CodesOf(const std::string& name) const {
    return name.ends_with(".weight") ? QuantisedMatrix::FindCodes(file_, ModuleOf(name)) : StackOf(name);
  }

  // The codes of a stack of MXFP4 matrices, or null.
  [[nodiscard]] const StoredTensor* StackOf(const std::string& name) const {
    return !file_.Has(name) && file_.Has(name + "_blocks") ? &file_.Tensor(name + "_blocks") : nullptr;
  }

  [[nodiscard]] bool IsCompanion(const std::string& name, const StoredTensor* codes) const {
    const std::string_view suffix = std::string_view(name).substr(name.rfind('.') + 1);
    if (std::ranges::count(kUnusedScales, suffix) > 0) return true;
    if (codes == nullptr) return false;
    // AutoGPTQ gave every matrix a bias, of zeros where the model has none.
    if (suffix == "bias") {
      return std::ranges::all_of(file_.Bytes(name), [](std::byte byte) { return byte == std::byte{0}; });
    }
    return std::ranges::count(QuantisedMatrix::CompanionsOf(*codes), suffix) > 0;
  }

  [[nodiscard]] std::optional<QuantisedMatrix> FindQuantised(const std::string& name,
                                                             const std::vector<int64_t>& shape) const {
    if (config_ && shape.size() == 3 && file_.Has(name) && !file_.Tensor(name).float_type()) {
      file_.Tensor(name).Refuse(
          "is a quantised stack of matrices; rote needs quantised experts stored one by one, or as MXFP4 blocks");
    }
    const StoredTensor* codes = CodesOf(name);
    if (codes == nullptr || shape.size() != (name.ends_with(".weight") ? 2 : 3) || (!config_ && codes->name == name)) {
      return std::nullopt;
    }
    if (!config_) codes->Refuse("is quantised, but config.json has no quantization_config");
    const std::vector<int> sizes(shape.begin(), shape.end());
    if (sizes.size() == 3) return QuantisedMatrix(file_, *config_, name, sizes[0], sizes[1], sizes[2]);
    return QuantisedMatrix(file_, *config_, ModuleOf(name), sizes[0], sizes[1]);
  }

  std::optional<QuantisationConfig> config_;
  Safetensors file_;
};

}  // namespace

std::unique_ptr<Checkpoint> Checkpoint::OpenFolder(const std::filesystem::path& folder) {
  return std::make_unique<FolderCheckpoint>(folder);
}

}  // namespace rote
