#include "model/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kernels/error.h"
#include "model/families/gguf_spec.h"
#include "model/support/file.h"
#include "model/tokenizer/gguf_vocabulary.h"
#include "model/weights/quantisation_config.h"
#include "model/weights/safetensors.h"

namespace rote {
namespace {

// Stands in for a template that cannot be read, so that raw prompts and scoring still work.
class UnusableTemplate final : public ChatTemplate {
 public:
  explicit UnusableTemplate(std::string problem) : problem_(std::move(problem)) {}

  [[nodiscard]] MarkedText Render(const Json& /*messages*/, const Json& /*arguments*/,
                                  const ChatOptions& /*options*/) const override {
    throw ModelError(problem_);
  }

  [[nodiscard]] bool KnowsRole(std::string_view /*role*/, const Json& /*arguments*/) const override { return false; }

 private:
  std::string problem_;
};

template <typename Files>
std::unique_ptr<ChatTemplate> LoadTemplateOrStandIn(const Files& files) {
  try {
    return ChatTemplate::Load(files);
  } catch (const ModelError& error) {
    return std::make_unique<UnusableTemplate>(error.what());
  }
}

std::optional<ThinkingTokens> FindThinkingTokens(const Tokenizer& tokenizer) {
  const auto find = [&](std::string_view text) {
    int32_t token = tokenizer.size() - 1;
    while (token >= 0 && tokenizer.TokenBytes(token) != text) --token;
    return token;
  };
  for (const auto& [open, close] : {std::pair{"<think>", "</think>"}, std::pair{"[THINK]", "[/THINK]"},
                                    std::pair{"<seed:think>", "</seed:think>"}}) {
    const int32_t opening = find(open);
    if (opening >= 0 && find(close) >= 0) return ThinkingTokens{opening, find(close)};
  }
  return std::nullopt;
}

// Checks the vision tensors without loading any, and counts them with the rest. They are never quantised.
void SurveyVisionWeights(Model& model) {
  WeightStore store(*model.checkpoint, nullptr, DType::kF32);
  LoadSiglipWeights(model.connector->spec().tower, store);
  model.connector->LoadProjection(model.spec.hidden, store);
  for (const auto& [dtype, bytes] : store.summary().bytes_by_type) {
    if (!IsQuantised(dtype)) continue;
    throw ModelError(fmt::format("the vision tower has {} weights; rote needs it unquantised", NameOf(dtype)));
  }
  model.weights.Add(store.summary());
}

// transformers would apply it.
void RefuseAdapter(const std::filesystem::path& folder) {
  if (!FileExists(folder / kAdapterFile)) return;
  throw ModelError(fmt::format(
      "{} describes a LoRA or other PEFT adapter, which rote does not apply; merge it into the weights with PEFT's "
      "merge_and_unload, or remove that file to run them without it",
      (folder / kAdapterFile).string()));
}

// All but the weights.
Model OpenFolderSettings(const ModelLocation& location) {
  const std::filesystem::path& folder = location.folder;
  Model model{.location = location};
  for (const char* name : kSettingsFiles) {
    if (const auto stamp = FileStamp::Of(folder / name)) model.settings_files.emplace_back(name, *stamp);
  }
  RefuseAdapter(folder);
  ReadQuantisationConfig(folder);  // So that an unsupported method is refused before the weights are fetched.
  model.spec = ReadModelSpec(folder);
  model.defaults = ReadGenerationDefaults(folder);
  model.connector = Connector::Load(folder);
  model.tokenizer = Tokenizer::Load(folder);
  if (model.tokenizer != nullptr) model.chat_template = LoadTemplateOrStandIn(folder);
  return model;
}

Model OpenGguf(const ModelLocation& location) {
  auto file = std::make_unique<GgufFile>(location.gguf);
  Model model{.location = location, .spec = ReadModelSpec(*file), .defaults = ReadGenerationDefaults(*file)};
  model.tokenizer = LoadGgufTokenizer(*file);
  if (model.tokenizer != nullptr) {
    model.chat_template = LoadTemplateOrStandIn(*file);
    model.defaults.end_tokens = ReadGgufEndTokens(*file);
  }
  model.checkpoint = std::move(file);
  return model;
}

Model OpenFolder(const ModelLocation& location) {
  Model model = OpenFolderSettings(location);
  model.checkpoint = Checkpoint::OpenFolder(location.folder);
  FindNestedNames(*model.checkpoint, model.spec.names);
  return model;
}

}  // namespace

Model OpenModel(const ModelLocation& location, std::optional<Quantisation> quantisation) {
  Model model = location.gguf.empty() ? OpenFolder(location) : OpenGguf(location);
  model.quantisation = quantisation;
  model.weights = SurveyWeights(model.spec, *model.checkpoint, quantisation);
  if (model.connector != nullptr) SurveyVisionWeights(model);
  std::vector<int32_t>& end_tokens = model.defaults.end_tokens;
  if (model.tokenizer != nullptr) {
    model.thinking = FindThinkingTokens(*model.tokenizer);
    const std::optional<int32_t> end_token = model.tokenizer->end_token();
    if (end_token && std::ranges::count(end_tokens, *end_token) == 0) end_tokens.push_back(*end_token);
  }
  const auto has_no_logit = [&](int32_t token) { return token >= model.spec.vocab; };
  std::erase_if(end_tokens, has_no_logit);
  std::erase_if(model.defaults.suppressed_tokens, has_no_logit);
  return model;
}

std::unique_ptr<Tokenizer> LoadTokenizer(const ModelLocation& location) {
  return location.gguf.empty() ? Tokenizer::Load(location.folder) : LoadGgufTokenizer(GgufFile(location.gguf));
}

std::unique_ptr<ChatTemplate> LoadChatTemplate(const ModelLocation& location) {
  return location.gguf.empty() ? ChatTemplate::Load(location.folder) : ChatTemplate::Load(GgufFile(location.gguf));
}

std::unique_ptr<Connector> LoadConnector(const ModelLocation& location) {
  return location.gguf.empty() ? Connector::Load(location.folder) : nullptr;
}

void RefuseUnlessSupported(const ModelLocation& location) {
  if (location.gguf.empty()) {
    OpenFolderSettings(location);
    return;
  }
  const GgufFile header = GgufFile::OpenHeader(location.gguf);
  if (header.ValueOr("split.no", 0.0) != 0) return;  // A later part has only tensors.
  ReadModelSpec(header);
  LoadGgufTokenizer(header);
}

}  // namespace rote
