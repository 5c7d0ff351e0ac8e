#include "model/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kernels/error.h"
#include "model/families/gguf_spec.h"
#include "model/support/file.h"
#include "model/support/folder_files.h"
#include "model/tokenizer/gguf_vocabulary.h"
#include "model/weights/adapter.h"
#include "model/weights/draft_head_weights.h"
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

std::unique_ptr<ChatTemplate> TemplateOrStandIn(const auto& load) {
  try {
    return load();
  } catch (const ModelError& error) {
    return std::make_unique<UnusableTemplate>(error.what());
  }
}

// It is missing from some models that were tuned on text.
bool LacksQwenTower(const Model& model) {
  return model.takes_images() && !model.spec.ropes.front().axes.empty() &&
         std::ranges::none_of(model.checkpoint->Names(),
                              [](const std::string& name) { return name.find("visual.") != std::string::npos; });
}

void FindEndTokens(Model& model) {
  std::vector<int32_t>& ends = model.defaults.end_tokens;
  std::vector<int32_t> more = model.thinking ? model.thinking->ends : std::vector<int32_t>();
  if (const std::optional<int32_t> token = model.tokenizer->end_token()) more.push_back(*token);
  for (const int32_t token : more) {
    if (std::ranges::count(ends, token) == 0) ends.push_back(token);
  }
  if (model.thinking && model.thinking->has_channels()) std::erase(ends, model.thinking->close);
}

void RefuseMmprojForFolder(const ModelLocation& location) {
  if (location.mmproj.empty()) return;
  throw ModelError(fmt::format("--mmproj is for a GGUF model, and {} is a folder", location.folder.string()));
}

// A fine-tune may have saved its own tokenizer and template beside its adapter.
std::filesystem::path TokenizerFolder(const ModelLocation& location) {
  const bool has_own = !location.adapter.empty() && (FileExists(location.adapter / "tokenizer.json") ||
                                                     FileExists(location.adapter / "tokenizer.model"));
  return has_own ? location.adapter : location.folder;
}

std::unique_ptr<ChatTemplate> LoadFolderTemplate(const ModelLocation& location) {
  std::unique_ptr<ChatTemplate> own;
  if (!location.adapter.empty()) own = ChatTemplate::Load(location.adapter, TokenizerFolder(location));
  return own != nullptr ? std::move(own) : ChatTemplate::Load(location.folder, TokenizerFolder(location));
}

void NoteSettingsFiles(const std::filesystem::path& folder, const std::string& label, Model& model) {
  for (const char* name : kSettingsFiles) {
    if (const auto stamp = FileStamp::Of(folder / name)) {
      model.settings_files.push_back({label + name, folder / name, *stamp});
    }
  }
}

void ApplyAdapter(Model& model) {
  const std::filesystem::path& folder = model.location.adapter;
  if (!FileExists(folder / kAdapterWeightsFile)) {
    throw ModelError(
        fmt::format("{} has no {}, and rote reads no other adapter's weights", folder.string(), kAdapterWeightsFile));
  }
  auto adapter = std::make_unique<Safetensors>(folder, kAdapterWeightsFile);
  TiedTables tied;
  if (model.spec.tied_embeddings) tied = {model.spec.names.embedding + ".weight", model.spec.names.head + ".weight"};
  model.checkpoint = MergeAdapter(std::move(model.checkpoint), *adapter, folder, tied);
  model.adapter = std::move(adapter);
}

// All but the weights.
Model OpenFolderSettings(const ModelLocation& location) {
  const std::filesystem::path& folder = location.folder;
  Model model{.location = location};
  NoteSettingsFiles(folder, "", model);
  if (!location.adapter.empty()) {
    NoteSettingsFiles(location.adapter, "adapter/", model);
    CheckAdapterConfig(location.adapter);
  }
  ReadQuantisationConfig(folder);  // So that an unsupported method is refused before the weights are fetched.
  model.spec = ReadModelSpec(folder);
  model.defaults = ReadGenerationDefaults(folder);
  model.images = LoadImageSupport(location);
  model.tokenizer = Tokenizer::Load(TokenizerFolder(location));
  if (model.tokenizer != nullptr) model.chat_template = TemplateOrStandIn([&] { return LoadFolderTemplate(location); });
  return model;
}

Model OpenGguf(const ModelLocation& location) {
  if (!location.adapter.empty()) throw ModelError("an adapter needs the safetensors of its model, not a GGUF file");
  auto file = std::make_unique<GgufFile>(location.gguf);
  Model model{.location = location, .spec = ReadModelSpec(*file), .defaults = ReadGenerationDefaults(*file)};
  model.tokenizer = LoadGgufTokenizer(*file);
  if (model.tokenizer != nullptr) {
    model.chat_template = TemplateOrStandIn([&] { return ChatTemplate::Load(*file); });
    if (model.chat_template == nullptr && location.gguf.filename().string().starts_with("sha256-")) {
      model.chat_template = std::make_unique<UnusableTemplate>(
          "this blob of Ollama's lacks a chat template, which Ollama keeps apart in a form of its own; use --raw, or "
          "the model's GGUF file from the hub");
    }
    model.defaults.end_tokens = ReadGgufEndTokens(*file);
  }
  model.images = ImageSupport::OfGguf(location, model.spec, model.tokenizer.get());
  model.checkpoint = std::move(file);
  return model;
}

Model OpenFolder(const ModelLocation& location) {
  Model model = OpenFolderSettings(location);
  model.checkpoint = Checkpoint::OpenFolder(location.folder);
  FindNestedNames(*model.checkpoint, model.spec.names);
  if (!location.adapter.empty()) ApplyAdapter(model);
  if (LacksQwenTower(model)) model.images = {.advice = "its weights have no vision tower"};
  return model;
}

}  // namespace

std::vector<const Checkpoint*> Model::Checkpoints() const {
  std::vector<const Checkpoint*> all = {adapter.get(), checkpoint.get(), images.mmproj.get()};
  std::erase(all, nullptr);
  return all;
}

Model OpenModel(const ModelLocation& location, std::optional<Quantisation> quantisation) {
  Model model = location.gguf.empty() ? OpenFolder(location) : OpenGguf(location);
  model.quantisation = quantisation;
  model.weights = SurveyWeights(model.spec, *model.checkpoint, quantisation);
  if (model.takes_images()) model.vision_weights = model.images.Survey(model.spec, *model.checkpoint);
  model.weights.Add(model.vision_weights);
  model.draft_head = SurveyDraftHead(model.spec, *model.checkpoint, quantisation);
  const auto has_no_logit = [&](int32_t token) { return token >= model.spec.vocab; };
  if (model.tokenizer != nullptr) {
    model.thinking = FindThinkingMarks(model.spec.thinking, *model.tokenizer);
    if (model.thinking && std::ranges::any_of(model.thinking->closing, has_no_logit)) model.thinking.reset();
    FindEndTokens(model);
  }
  std::erase_if(model.defaults.end_tokens, has_no_logit);
  std::erase_if(model.defaults.suppressed_tokens, has_no_logit);
  return model;
}

std::unique_ptr<Tokenizer> LoadTokenizer(const ModelLocation& location) {
  return location.gguf.empty() ? Tokenizer::Load(TokenizerFolder(location))
                               : LoadGgufTokenizer(GgufFile(location.gguf));
}

std::unique_ptr<ChatTemplate> LoadChatTemplate(const ModelLocation& location) {
  return location.gguf.empty() ? LoadFolderTemplate(location) : ChatTemplate::Load(GgufFile(location.gguf));
}

ImageSupport LoadImageSupport(const ModelLocation& location) {
  if (location.gguf.empty()) {
    RefuseMmprojForFolder(location);
    return ImageSupport::OfFolder(location.folder);
  }
  // A file may hold a vocabulary alone, or a family that rote does not run.
  const GgufFile file(location.gguf);
  const auto architecture = file.ValueOr<std::string_view>("general.architecture", "");
  if (location.mmproj.empty() && architecture != "qwen3vl" && !architecture.starts_with("qwen35")) return {};
  return ImageSupport::OfGguf(location, ReadModelSpec(file), LoadGgufTokenizer(file).get());
}

void RefuseUnlessSupported(const ModelLocation& location) {
  if (location.gguf.empty()) {
    if (FileExists(location.folder / kAdapterFile)) CheckAdapterConfig(location.folder);
    OpenFolderSettings(location);
    return;
  }
  const GgufFile header = GgufFile::OpenHeader(location.gguf);
  if (header.ValueOr("split.no", 0.0) != 0) return;  // A later part has only tensors.
  ReadModelSpec(header);
  LoadGgufTokenizer(header);
}

}  // namespace rote
