#ifndef ROTE_MODEL_TOKENIZER_TOKENIZER_JSON_H_
#define ROTE_MODEL_TOKENIZER_TOKENIZER_JSON_H_

#include <string_view>

#include "model/tokenizer/pipeline.h"
#include "model/tokenizer/tokenizer_config.h"

namespace rote {

// Throws ModelError or InputError that names the key at fault, but not the file.
TokenizerParts ReadTokenizerJson(std::string_view text, const TokenizerConfig& config);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_TOKENIZER_JSON_H_
