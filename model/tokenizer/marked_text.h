#ifndef ROTE_MODEL_TOKENIZER_MARKED_TEXT_H_
#define ROTE_MODEL_TOKENIZER_MARKED_TEXT_H_

#include <cstddef>
#include <string>
#include <vector>

namespace rote {

struct ByteSpan {
  size_t begin = 0;
  size_t end = 0;
};

// Text that remembers which of its bytes came from a user. A special token that overlaps them is not matched.
struct MarkedText {
  std::string text;
  std::vector<ByteSpan> user_spans;  // Sorted, disjoint and not empty.
};

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_MARKED_TEXT_H_
