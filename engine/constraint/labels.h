#ifndef ROTE_ENGINE_CONSTRAINT_LABELS_H_
#define ROTE_ENGINE_CONSTRAINT_LABELS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/model.h"

namespace rote {

// A choice, or a value of an enum.
struct Label {
  std::string text;
  std::vector<int32_t> tokens;
  int node = 0;  // Where its tokens end.
};

// The labels that an answer can take at one place, in a tree of their tokens.
struct Labels {
  struct Node {
    int32_t token = 0;
    int parent = 0;
    int labels = 0;  // How many end here.
    std::vector<int> children;
  };

  // No text is empty. The model has a tokenizer.
  Labels(const std::vector<std::string>& texts, const Model& model, bool continues_text);

  std::vector<Label> labels;               // In the order given.
  std::vector<Node> nodes = {{}};          // The root is first, and a parent comes before its children.
  std::optional<std::string> unspellable;  // A text that the model has no tokens for.
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_LABELS_H_
