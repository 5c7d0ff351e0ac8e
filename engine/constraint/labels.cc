#include "engine/constraint/labels.h"

#include <algorithm>
#include <map>
#include <utility>

namespace rote {

Labels::Labels(const std::vector<std::string>& texts, const Model& model, bool continues_text) {
  std::map<std::pair<int, int32_t>, int> children;
  for (const std::string& text : texts) {
    Label label{.text = text, .tokens = EncodeAnswer(*model.tokenizer, text, continues_text)};
    if (label.tokens.empty() || std::ranges::max(label.tokens) >= model.spec.vocab) {
      unspellable = text;
      continue;
    }
    for (const int32_t token : label.tokens) {
      const auto [child, is_new] = children.try_emplace({label.node, token}, nodes.size());
      if (is_new) {
        nodes[label.node].children.push_back(child->second);
        nodes.push_back({.token = token, .parent = label.node});
      }
      label.node = child->second;
    }
    ++nodes[label.node].labels;
    labels.push_back(std::move(label));
  }
}

}  // namespace rote
