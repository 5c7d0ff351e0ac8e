#include "model/tokenizer/pre_tokenizer.h"

#include <array>
#include <utility>

#include "model/support/unicode.h"

namespace rote {
namespace {

// Printable Latin-1 bytes stand for themselves. The other 68 take the codes from 256 up, in order.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      codes[byte] = printable ? byte : spare++;
      bytes[codes[byte]] = byte;
    }
  }

  std::array<char32_t, 256> codes{};
  std::array<int, 256 + 68> bytes{};
};

constexpr ByteAlphabet kByteAlphabet;

}  // namespace

PreTokenizer SplitStep(Pattern pattern, SplitAt split_at) {
  return [pattern = std::move(pattern), split_at](Fragment fragment, const FragmentSink& sink) {
    size_t done = 0;
    const auto cut = [&](size_t end, bool keep) {
      if (keep && end > done) sink({fragment.text.substr(done, end - done), fragment.starts_text && done == 0});
      done = end;
    };
    const bool keep_gaps = split_at != SplitAt::kMatchesOnly;
    pattern.ForEachMatch(fragment.text, [&](ByteSpan match) {
      if (split_at != SplitAt::kMatchEnd) cut(match.begin, keep_gaps);
      if (split_at != SplitAt::kMatchBegin) cut(match.end, true);
    });
    cut(fragment.text.size(), keep_gaps);
  };
}

PreTokenizer SpaceStep(std::string_view space, PrefixScheme scheme) {
  return [space = std::string(space), scheme](Fragment fragment, const FragmentSink& sink) {
    std::string text = ReplaceAll(fragment.text, " ", space);
    if (TakesPrefix(scheme, fragment) && !text.starts_with(space)) text.insert(0, space);
    sink({text, fragment.starts_text});
  };
}

PreTokenizer ByteAlphabetStep() {
  return [](Fragment fragment, const FragmentSink& sink) {
    std::string text;
    text.reserve(2 * fragment.text.size());
    for (const uint8_t byte : fragment.text) AppendUtf8(kByteAlphabet.codes[byte], text);
    sink({text, fragment.starts_text});
  };
}

void PreTokenize(std::span<const PreTokenizer> steps, Fragment fragment, const FragmentSink& sink) {
  if (steps.empty()) return sink(fragment);
  const auto next = [&](Fragment part) { PreTokenize(steps.subspan(1), part, sink); };
  steps.front()(fragment, std::cref(next));
}

std::optional<std::string> FromByteAlphabet(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const Character character = FirstCharacter(token);
    if (character.code >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[character.code] < 0) return std::nullopt;
    bytes.push_back(static_cast<char>(kByteAlphabet.bytes[character.code]));
    token.remove_prefix(character.size);
  }
  return bytes;
}

}  // namespace rote
