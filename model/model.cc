#include "model/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/error.h"
#include "model/formats/digest.h"
#include "model/formats/file.h"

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

std::unique_ptr<ChatTemplate> LoadChatTemplate(const std::filesystem::path& folder) {
  try {
    return ChatTemplate::Load(folder);
  } catch (const ModelError& error) {
    return std::make_unique<UnusableTemplate>(error.what());
  }
}

// Checks the vision tensors without loading any, and counts them with the rest.
void SurveyVisionWeights(Model& model) {
  WeightStore store(*model.checkpoint, nullptr, DType::kF32);
  LoadSiglipWeights(model.connector->spec().tower, store);
  model.connector->LoadProjection(model.spec.hidden, store);
  model.weights.bytes += store.bytes();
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

}  // namespace

Model OpenModel(const ModelLocation& location) {
  const std::filesystem::path& folder = location.folder;
  Model model{.location = location, .spec = ReadModelSpec(folder), .defaults = ReadGenerationDefaults(folder)};
  model.checkpoint = Checkpoint::OpenFolder(folder);
  model.weights = SurveyWeights(model.spec, *model.checkpoint);
  model.connector = Connector::Load(folder);
  if (model.connector != nullptr) SurveyVisionWeights(model);
  model.tokenizer = Tokenizer::Load(folder);
  if (model.tokenizer == nullptr) return model;

  model.chat_template = LoadChatTemplate(folder);
  std::vector<int32_t>& end_tokens = model.defaults.end_tokens;
  const std::optional<int32_t> end_token = model.tokenizer->end_token();
  if (end_token && std::ranges::count(end_tokens, *end_token) == 0) end_tokens.push_back(*end_token);
  return model;
}

std::string Fingerprint(const Model& model) {
  constexpr std::array kSmallFiles = {
      "added_tokens.json",       "chat_template.jinja",      "chat_template.json",    "config.json",  //
      "generation_config.json",  "tokenizer.json",           "tokenizer.model",       "tokenizer_config.json",
      "special_tokens_map.json", "preprocessor_config.json", "processor_config.json",
  };
  std::string listing = fmt::format("{}\n", NameOf(model.weights.dtype));
  for (const char* name : kSmallFiles) {
    const std::filesystem::path path = model.location.folder / name;
    if (!FileExists(path)) continue;
    listing += fmt::format("{} {}\n", name, HexDigest(HashFunction::kSha256, {ReadModelFile(path)}));
  }
  for (const std::string& name : model.checkpoint->Names()) {
    const std::span<const std::byte> bytes = model.checkpoint->Bytes(name);
    listing += fmt::format("{} {} {}\n", name, bytes.size(), SampleDigest(bytes));
  }
  return HexDigest(HashFunction::kSha256, {listing});
}

}  // namespace rote
