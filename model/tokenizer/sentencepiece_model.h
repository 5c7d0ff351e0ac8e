#ifndef ROTE_MODEL_TOKENIZER_SENTENCEPIECE_MODEL_H_
#define ROTE_MODEL_TOKENIZER_SENTENCEPIECE_MODEL_H_

#include <string_view>

#include "model/tokenizer/pipeline.h"
#include "model/tokenizer/tokenizer_config.h"

namespace rote {

// Throws ModelError that does not name the file.
TokenizerParts ReadSentencePieceModel(std::string_view bytes, const TokenizerConfig& config);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_SENTENCEPIECE_MODEL_H_
