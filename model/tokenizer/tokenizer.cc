#include "model/tokenizer/tokenizer.h"

#include "model/tokenizer/pipeline.h"
#include "model/tokenizer/sentencepiece_model.h"
#include "model/tokenizer/setting.h"
#include "model/tokenizer/tokenizer_config.h"
#include "model/tokenizer/tokenizer_json.h"

namespace rote {

std::unique_ptr<Tokenizer> Tokenizer::Load(const std::filesystem::path& folder) {
  const bool has_json = IsPresent(folder / "tokenizer.json");
  const std::filesystem::path path = folder / (has_json ? "tokenizer.json" : "tokenizer.model");
  if (!IsPresent(path)) return nullptr;
  const TokenizerConfig config = TokenizerConfig::Read(folder);
  const std::string bytes = ReadWholeFile(path);
  return NamingFile(path, [&] {
    return AssembleTokenizer(has_json ? ReadTokenizerJson(bytes, config) : ReadSentencePieceModel(bytes, config));
  });
}

}  // namespace rote
