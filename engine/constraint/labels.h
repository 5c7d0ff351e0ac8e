#ifndef ROTE_ENGINE_CONSTRAINT_LABELS_H_
#define ROTE_ENGINE_CONSTRAINT_LABELS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/model.h"

namespace rote {

class TokenIndex;

// One way to write a choice, or a value of an enum.
struct Label {
  std::string text;
  std::vector<int32_t> tokens;
  int value = 0;        // The number of the choice or the value.
  bool closes = false;  // Its last token goes on over the value's closing quote.
  int node = 0;         // Where its tokens end.
};

// The labels that an answer can take at one place, in a tree of their tokens. The model has a tokenizer.
class Labels {
 public:
  struct Node {
    int32_t token = 0;
    int parent = 0;
    int labels = 0;  // How many end here.
    std::vector<int> children;
  };

  // One label for each choice, of which none is empty.
  Labels(const std::vector<std::string>& choices, const Model& model, bool continues_text);
  // Tokenizers join a quote to the punctuation beside it, as in ` "#` and `."}`. So each value is tokenised with
  // `opening`, which ends in its quote, and has one more label for each token that joins its end to the closing quote.
  Labels(const std::string& opening, const std::vector<std::string>& texts, const Model& model,
         const TokenIndex& index);

  std::vector<Label> labels;               // In the order given.
  std::vector<Node> nodes = {{}};          // The root is first, and a parent comes before its children.
  std::optional<std::string> unspellable;  // A text that the model has no tokens for.
  int values = 0;

 private:
  void Add(Label label);

  std::map<std::pair<int, int32_t>, int> children_;  // By parent and token.
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_LABELS_H_
