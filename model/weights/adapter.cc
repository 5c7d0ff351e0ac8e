#include "model/weights/adapter.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <utility>

#include "model/support/config.h"
#include "model/support/regex.h"
#include "model/support/unicode.h"
#include "model/weights/shares.h"

namespace rote {
namespace {

constexpr Bounds<double> kAlphas = {-1e9, 1e9};

// What the adapter does to one of the base's tensors.
struct Change {
  std::string source;  // The base's, which for a tied table is the other's name.
  const StoredTensor* whole = nullptr;
  const StoredTensor* down = nullptr;  // [rank, inputs]
  const StoredTensor* up = nullptr;    // [outputs, rank]
  bool is_table = false;               // Its rows are the inputs.
  double alpha = 0;
};

// The last keys of a pattern lose to the first, and each may be any end of the module's name.
double AlphaOf(const std::string& module, const Config& config) {
  const Config pattern = config.Object("alpha_pattern");
  for (const std::string& key : pattern.Keys()) {
    if (Regex(fmt::format(R"(^(.*\.)?({})$)", key)).IsFoundIn(module)) return pattern.Number(key, kAlphas);
  }
  return config.Number("lora_alpha", kAlphas, 8);
}

class MergedCheckpoint final : public Checkpoint {
 public:
  MergedCheckpoint(std::unique_ptr<Checkpoint> base, const Safetensors& adapter, const Config& config, TiedTables tied)
      : base_(std::move(base)),
        adapter_(&adapter),
        tied_(std::move(tied)),
        is_stabilised_(config.Bool("use_rslora", false)) {
    for (const std::string& name : adapter.Names()) Note(adapter.Tensor(name), config);
    if (changes_.empty()) config.Refuse("peft_type", "the adapter has no tensors");
    for (const auto& [name, change] : changes_) {
      if ((change.down == nullptr) != (change.up == nullptr)) {
        (change.up != nullptr ? change.up : change.down)->Refuse("lacks its other half");
      }
    }
    // A change to one tied table leaves the other as it was.
    if (changes_.contains(tied_.embedding) || changes_.contains(tied_.head)) {
      for (const std::string& table : {tied_.embedding, tied_.head}) changes_[table].source = SourceOf(table);
    }
  }

  [[nodiscard]] std::vector<std::string> Names() const override { return base_->Names(); }
  [[nodiscard]] bool Has(const std::string& name) const override { return base_->Has(name) || changes_.contains(name); }
  [[nodiscard]] const std::list<MappedFile>& Files() const override { return base_->Files(); }
  [[nodiscard]] std::span<const std::byte> Bytes(const std::string& name) const override { return base_->Bytes(name); }

  // In the base's type, which decides that of a GPU's activations.
  [[nodiscard]] TensorOutline Outline(const std::string& name, const std::vector<int64_t>& shape) const override {
    const auto entry = changes_.find(name);
    if (entry == changes_.end()) return base_->Outline(name, shape);
    const Change& change = entry->second;
    TensorOutline outline = base_->Outline(change.source, shape);
    if (change.whole != nullptr) change.whole->ExpectShape(shape);
    if (change.down == nullptr) return outline;
    if (IsQuantised(outline.matrix.dtype)) {
      change.down->Refuse("adapts a quantised matrix; use the unquantised model, with --quantize if need be");
    }
    if (shape.size() != 2 || change.down->shape.size() != 2) change.down->Refuse("adapts what is no plain matrix");
    change.down->ExpectShape({change.down->shape[0], shape[change.is_table ? 0 : 1]});
    change.up->ExpectShape({shape[change.is_table ? 1 : 0], change.down->shape[0]});
    return outline;
  }

  [[nodiscard]] HostMatrix Get(const std::string& name, const std::vector<int64_t>& shape) const override {
    const auto entry = changes_.find(name);
    if (entry == changes_.end()) return base_->Get(name, shape);
    const Change& change = entry->second;
    const HostMatrix stored =
        change.whole != nullptr ? adapter_->Get(change.whole->name, shape) : base_->Get(change.source, shape);
    return change.down != nullptr ? Merge(stored, change) : stored;
  }

 private:
  [[nodiscard]] std::string SourceOf(const std::string& name) const {
    if (base_->Has(name)) return name;
    return name == tied_.head ? tied_.embedding : name == tied_.embedding ? tied_.head : "";
  }

  // Classes of transformers nest a multimodal model's parts in other ways than its files do.
  [[nodiscard]] std::string NameInBase(const std::string& name) const {
    for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>("", ""),
                                   {"model.language_model.", "language_model.model."},
                                   {"language_model.model.", "model.language_model."},
                                   {"model.", "model.language_model."},
                                   {"model.", "language_model.model."},
                                   {"lm_head.", "language_model.lm_head."},
                                   {"model.", ""}}) {
      if (!name.starts_with(from)) continue;
      if (std::string other = std::string(to) + name.substr(from.size()); !SourceOf(other).empty()) return other;
    }
    return "";
  }

  void Note(const StoredTensor& tensor, const Config& config) {
    constexpr std::string_view kPrefix = "base_model.model.";
    const std::string own = tensor.name.substr(tensor.name.starts_with(kPrefix) ? kPrefix.size() : 0);
    const size_t module_end = own.rfind(".lora_");
    const std::string part = module_end == std::string::npos ? "" : own.substr(module_end + 1);
    const std::string module = own.substr(0, module_end);
    const std::string name = NameInBase(part.empty() ? ReplaceAll(own, ".base_layer.", ".") : module + ".weight");
    if (name.empty()) tensor.Refuse("belongs to no tensor of the model; check that the adapter was made for it");
    Change& change = changes_[name];
    change.source = SourceOf(name);
    if (part.empty()) {
      change.whole = &tensor;
    } else if (part == "lora_A.weight" || part == "lora_embedding_A") {
      change.down = &tensor;
      change.is_table = part == "lora_embedding_A";
      change.alpha = AlphaOf(module, config);
    } else if (part == "lora_B.weight" || part == "lora_embedding_B") {
      change.up = &tensor;
    } else {
      tensor.Refuse("is no part of a plain LoRA adapter");
    }
  }

  [[nodiscard]] std::vector<float> FloatsOf(const StoredTensor& tensor, bool transposed) const {
    const HostMatrix matrix = adapter_->Get(tensor.name, tensor.shape);
    std::vector<float> values(static_cast<size_t>(matrix.rows) * matrix.cols);
    Convert(matrix.data, matrix.dtype, values.data(), DType::kF32, values.size());
    if (!transposed) return values;
    std::vector<float> turned(values.size());
    for (size_t i = 0; i < values.size(); ++i) turned[i % matrix.cols * matrix.rows + i / matrix.cols] = values[i];
    return turned;
  }

  [[nodiscard]] HostMatrix Merge(const HostMatrix& stored, const Change& change) const {
    const std::vector<float> left = FloatsOf(change.is_table ? *change.down : *change.up, change.is_table);
    const std::vector<float> right = FloatsOf(change.is_table ? *change.up : *change.down, change.is_table);
    const size_t rank = change.down->shape[0];
    const size_t cols = stored.cols;
    const auto scale =
        static_cast<float>(change.alpha / (is_stabilised_ ? std::sqrt(rank) : static_cast<double>(rank)));
    const auto merged = std::make_shared<std::vector<float>>(stored.rows * cols);
    ShareRows(stored.rows, stored.cols, LoadingThreads(), [&](int first, int end) {
      for (int row = first; row < end; ++row) {
        float* sums = &(*merged)[row * cols];
        Convert(stored.row(row), stored.dtype, sums, DType::kF32, cols);
        for (size_t inner = 0; inner < rank; ++inner) {
          const float factor = scale * left[row * rank + inner];
          for (size_t col = 0; col < cols; ++col) sums[col] += factor * right[inner * cols + col];
        }
      }
    });
    return {.data = reinterpret_cast<const std::byte*>(merged->data()),
            .rows = stored.rows,
            .cols = stored.cols,
            .owner = merged};
  }

  std::unique_ptr<Checkpoint> base_;
  const Safetensors* adapter_;
  TiedTables tied_;
  bool is_stabilised_;
  std::map<std::string, Change> changes_;
};

}  // namespace

void CheckAdapterConfig(const std::filesystem::path& folder) {
  constexpr std::string_view kAdvice = "rote applies only plain LoRA; merge this one with PEFT's merge_and_unload";
  const Config config(folder / kAdapterFile);
  if (config.String("peft_type") != "LORA") config.Refuse("peft_type", "rote applies only LORA adapters");
  for (const char* key :
       {"alora_invocation_tokens", "arrow_config", "ensure_weight_tying", "fan_in_fan_out", "layer_replication",
        "lora_bias", "target_parameters", "trainable_token_indices", "use_bdlora", "use_dora", "use_qalora"}) {
    if (config.IsActive(key)) config.Refuse(key, kAdvice);
  }
  // The others change the base's weights too.
  const std::string start = config.IsString("init_lora_weights") ? config.String("init_lora_weights") : "gaussian";
  if (start != "gaussian" && start != "eva" && start != "orthogonal") config.Refuse("init_lora_weights", kAdvice);
}

std::unique_ptr<Checkpoint> MergeAdapter(std::unique_ptr<Checkpoint> base, const Safetensors& adapter,
                                         const std::filesystem::path& folder, const TiedTables& tied) {
  return std::make_unique<MergedCheckpoint>(std::move(base), adapter, Config(folder / kAdapterFile), tied);
}

}  // namespace rote
