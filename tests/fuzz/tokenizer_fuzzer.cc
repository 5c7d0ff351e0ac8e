// The input is tokenizer.json, then optionally a NUL and tokenizer_config.json, and another NUL and text to encode.

#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/round_trip.h"

void rote::fuzz::Fuzz(std::string_view input) {
  const std::filesystem::path path = WriteFile("tokenizer.json", Cut(input, '\0'));
  const std::string_view config = Cut(input, '\0');
  WriteFile("tokenizer_config.json", config.empty() ? "{}" : config);
  EncodeAndDecode(*Tokenizer::Load(path.parent_path()), input);
}
