#ifndef ROTE_MODEL_TOKENIZER_GGUF_VOCABULARY_H_
#define ROTE_MODEL_TOKENIZER_GGUF_VOCABULARY_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "model/tokenizer/tokenizer.h"
#include "model/weights/gguf.h"

namespace rote {

// Null if the file has no vocabulary.
std::unique_ptr<Tokenizer> LoadGgufTokenizer(const GgufFile& file);

// The tokens that end a text, a turn or a message, in order. The file must have a vocabulary.
std::vector<int32_t> ReadGgufEndTokens(const GgufFile& file);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_GGUF_VOCABULARY_H_
