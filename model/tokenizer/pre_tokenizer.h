#ifndef ROTE_MODEL_TOKENIZER_PRE_TOKENIZER_H_
#define ROTE_MODEL_TOKENIZER_PRE_TOKENIZER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/tokenizer/pattern.h"

namespace rote {

// What SentencePiece vocabularies write for a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// A stretch of text, never empty, with no added token in it.
struct Fragment {
  std::string_view text;
  bool starts_text = false;
};

using FragmentSink = std::function<void(Fragment)>;

// One step on the way from a fragment to the words that BPE merges within.
using PreTokenizer = std::function<void(Fragment, const FragmentSink&)>;

enum class SplitAt : uint8_t {
  kBothEnds,
  kMatchBegin,
  kMatchEnd,
  kMatchesOnly,  // Drops what lies between matches.
};

enum class PrefixScheme : uint8_t { kNever, kFirst, kAlways };

inline bool TakesPrefix(PrefixScheme scheme, Fragment fragment) {
  return scheme == PrefixScheme::kAlways || (scheme == PrefixScheme::kFirst && fragment.starts_text);
}

PreTokenizer SplitStep(Pattern pattern, SplitAt split_at);
// Writes `space` for each space, and before the fragments that `scheme` picks unless they start with one.
PreTokenizer SpaceStep(std::string_view space, PrefixScheme scheme);
// Writes each byte as one character of GPT-2's printable alphabet.
PreTokenizer ByteAlphabetStep();

void PreTokenize(std::span<const PreTokenizer> steps, Fragment fragment, const FragmentSink& sink);

// Undoes ByteAlphabetStep. Nothing if the token has other characters.
std::optional<std::string> FromByteAlphabet(std::string_view token);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_PRE_TOKENIZER_H_
