#ifndef ROTE_MODEL_TOKENIZER_SENTENCEPIECE_MODEL_H_
#define ROTE_MODEL_TOKENIZER_SENTENCEPIECE_MODEL_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/tokenizer/pipeline.h"
#include "model/tokenizer/tokenizer_config.h"

namespace rote {

// As sentencepiece_model.proto and GGUF number them.
enum class PieceType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

struct ScoredPiece {
  std::string_view text;
  PieceType type = PieceType::kNormal;
  float score = 0;
};

// The tokenizer.model of a BPE model with these pieces, which leaves spaces as they are.
std::string WriteSentencePieceModel(std::span<const ScoredPiece> pieces);

// Throws ModelError that does not name the file.
TokenizerParts ReadSentencePieceModel(std::string_view bytes, const TokenizerConfig& config);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_SENTENCEPIECE_MODEL_H_
