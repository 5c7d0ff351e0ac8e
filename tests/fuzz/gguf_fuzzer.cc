// The input is a GGUF file. Its tensors, vocabulary, template and spec are each read, whichever others are refused.

#include <functional>
#include <optional>
#include <string>

#include "model/chat/chat_template.h"
#include "model/families/gguf_spec.h"
#include "model/tokenizer/gguf_vocabulary.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/round_trip.h"

void rote::fuzz::Fuzz(std::string_view input) {
  const GgufFile file(WriteFile("model.gguf", input));
  for (const std::string& name : file.Names()) {
    const std::span<const std::byte> stored = file.Bytes(name);
    const std::string_view text(reinterpret_cast<const char*>(stored.data()), stored.size());
    Require(input.find(text) != std::string_view::npos, "a tensor is a part of the file");
  }
  std::optional<Error> refusal;
  const auto attempt = [&](const std::function<void()>& read) {
    try {
      read();
    } catch (const Error& error) {
      refusal = error;
    }
  };
  attempt([&] { ReadModelSpec(file); });
  attempt([&] { ReadGenerationDefaults(file); });
  attempt([&] {
    const std::unique_ptr<Tokenizer> tokenizer = LoadGgufTokenizer(file);
    if (tokenizer == nullptr) return;
    EncodeAndDecode(*tokenizer, "");
    ReadGgufEndTokens(file);
    ChatTemplate::Load(file);
  });
  if (refusal) throw Error(*refusal);
}
