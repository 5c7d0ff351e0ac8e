#ifndef ROTE_MODEL_TOKENIZER_WINDOWS_H_
#define ROTE_MODEL_TOKENIZER_WINDOWS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace rote {

inline constexpr size_t kWindowSize = 4096;
inline constexpr size_t kWindowOverlap = 512;

struct PlacedToken {
  int32_t id = 0;
  size_t begin = 0;
};

// The tokens of the positions from `begin` to `end` of a word, as if that were all of it.
using RangeEncoder = std::function<std::vector<PlacedToken>(size_t begin, size_t end)>;

// Gives the ids of `encode(0, size)`, in time linear in `size`. `encode` must be a byte-pair encoding.
//
// Tokens are a text's encoding exactly if each two neighbours are the encoding of their own text. So where a window
// starts with the token that the last window had in that place, the two join without changing the result. If one does
// not, which takes a chain of merges longer than the overlap, the word is encoded whole.
std::vector<int32_t> EncodeInWindows(size_t size, const RangeEncoder& encode);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_WINDOWS_H_
