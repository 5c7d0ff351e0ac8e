#include "model/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kernels/error.h"
#include "model/families/gguf_spec.h"
#include "model/formats/digest.h"
#include "model/formats/file.h"
#include "model/formats/safetensors.h"
#include "model/tokenizer/gguf_vocabulary.h"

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
  const ThinkingTokens tokens = {find("<think>"), find("</think>")};
  return tokens.open >= 0 && tokens.close >= 0 ? std::optional(tokens) : std::nullopt;
}

// Checks the vision tensors without loading any, and counts them with the rest. They are never quantised.
void SurveyVisionWeights(Model& model) {
  WeightStore store(*model.checkpoint, nullptr, DType::kF32);
  LoadSiglipWeights(model.connector->spec().tower, store);
  model.connector->LoadProjection(model.spec.hidden, store);
  for (const auto& [dtype, bytes] : store.bytes_by_type()) {
    model.weights.bytes_by_type[dtype] += bytes;
    model.weights.bytes += bytes;
  }
  model.weights.parameters += store.parameters();
}

// A tensor's start, middle and end: training changes all of it, and reading all of it would take seconds.
std::string SampleDigest(std::span<const std::byte> tensor) {
  constexpr size_t kWindowBytes = 4096;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.size());
  const size_t last = bytes.size() - std::min(bytes.size(), kWindowBytes);
  return HexDigest(HashFunction::kSha256,
                   {bytes.substr(0, kWindowBytes), bytes.substr(last / 2, kWindowBytes), bytes.substr(last)});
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
  const std::filesystem::path& folder = location.folder;
  Model model{.location = location, .spec = ReadModelSpec(folder), .defaults = ReadGenerationDefaults(folder)};
  model.checkpoint = Checkpoint::OpenFolder(folder);
  FindNestedNames(*model.checkpoint, model.spec.names);
  model.connector = Connector::Load(folder);
  model.tokenizer = Tokenizer::Load(folder);
  if (model.tokenizer != nullptr) model.chat_template = LoadTemplateOrStandIn(folder);
  return model;
}

}  // namespace

Model OpenModel(const ModelLocation& location, std::optional<Quantisation> quantisation) {
  Model model = location.gguf.empty() ? OpenFolder(location) : OpenGguf(location);
  model.quantisation = quantisation;
  model.weights = SurveyWeights(model.spec, *model.checkpoint, quantisation);
  if (model.connector != nullptr) SurveyVisionWeights(model);
  if (model.tokenizer == nullptr) return model;

  model.thinking = FindThinkingTokens(*model.tokenizer);
  std::vector<int32_t>& end_tokens = model.defaults.end_tokens;
  const std::optional<int32_t> end_token = model.tokenizer->end_token();
  if (end_token && std::ranges::count(end_tokens, *end_token) == 0) end_tokens.push_back(*end_token);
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

std::string Fingerprint(const Model& model) {
  // With a quantisation, this is its type.
  std::string listing = fmt::format("{}\n", NameOf(model.weights.dtype));
  for (const std::string_view header : model.checkpoint->Settings()) {
    listing += HexDigest(HashFunction::kSha256, {header});
  }
  for (const char* name : kSettingsFiles) {
    const std::filesystem::path path = model.location.folder / name;
    if (!model.location.gguf.empty() || !FileExists(path)) continue;
    listing += fmt::format("{} {}\n", name, HexDigest(HashFunction::kSha256, {ReadWholeFile(path)}));
  }
  for (const std::string& name : model.checkpoint->Names()) {
    const std::span<const std::byte> bytes = model.checkpoint->Bytes(name);
    listing += fmt::format("{} {} {}\n", name, bytes.size(), SampleDigest(bytes));
  }
  return HexDigest(HashFunction::kSha256, {listing});
}

}  // namespace rote
