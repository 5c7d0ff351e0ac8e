#ifndef ROTE_TESTS_FUZZ_ROUND_TRIP_H_
#define ROTE_TESTS_FUZZ_ROUND_TRIP_H_

#include <string>
#include <string_view>
#include <vector>

#include "kernels/error.h"
#include "model/tokenizer/tokenizer.h"

namespace rote::fuzz {

// Encodes the text, with its second half as the user's, and decodes the ids.
inline void EncodeAndDecode(const Tokenizer& tokenizer, std::string_view text) {
  const std::string half = std::string(text) + "<s>ab ba  Zürich's 12345 😀\r\n\t<|im_end|>";
  std::vector<int32_t> tokens = tokenizer.Encode({half + half, {{half.size(), 2 * half.size()}}}, /*add_special=*/true);
  for (const int32_t token : tokens) Require(token >= 0 && token < tokenizer.size(), "an id is in the vocabulary");
  tokens.insert(tokens.end(), {0, 1, 2, tokenizer.size()});
  for (const bool keep_special : {false, true}) Decode(tokenizer, tokens, {.keep_special = keep_special});
}

}  // namespace rote::fuzz

#endif  // ROTE_TESTS_FUZZ_ROUND_TRIP_H_
