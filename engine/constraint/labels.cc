#include "engine/constraint/labels.h"

#include <algorithm>

#include "engine/constraint/token_index.h"

namespace rote {
namespace {

std::vector<int32_t> Spell(const std::string& text, const Model& model, bool continues_text) {
  std::vector<int32_t> tokens = EncodeAnswer(*model.tokenizer, text, continues_text);
  if (std::ranges::any_of(tokens, [&](int32_t token) { return token >= model.spec.vocab; })) tokens.clear();
  return tokens;
}

}  // namespace

Labels::Labels(const std::vector<std::string>& choices, const Model& model, bool continues_text) {
  for (const std::string& choice : choices) {
    Add({.text = choice, .tokens = Spell(choice, model, continues_text), .value = values++});
    if (labels.back().tokens.empty()) unspellable = choice;
  }
}

Labels::Labels(const std::string& opening, const std::vector<std::string>& texts, const Model& model,
               const TokenIndex& index) {
  constexpr int kMostTokensJoined = 3;
  for (const std::string& text : texts) {
    const Label plain{
        .text = opening + text, .tokens = Spell(opening + text, model, /*continues_text=*/true), .value = values++};
    const size_t earlier_labels = labels.size();
    // An empty value is told from the others only by its closing quote.
    if (!text.empty()) Add(plain);
    std::vector<int32_t> head = plain.tokens;
    std::string tail;
    for (int joined = 0; joined <= kMostTokensJoined; ++joined) {
      if (joined > 0 || text.empty()) {
        for (const auto& [bytes, token] : index.ClosingAfter(tail)) {
          Label closed{.text = plain.text + std::string(bytes.substr(tail.size())),
                       .tokens = head,
                       .value = plain.value,
                       .closes = true};
          closed.tokens.push_back(token);
          Add(std::move(closed));
        }
      }
      if (head.empty()) break;
      tail.insert(0, model.tokenizer->TokenBytes(head.back()));
      head.pop_back();
    }
    if (plain.tokens.empty() || labels.size() == earlier_labels) unspellable = text;
  }
}

void Labels::Add(Label label) {
  for (const int32_t token : label.tokens) {
    const auto [child, is_new] = children_.try_emplace({label.node, token}, nodes.size());
    if (is_new) {
      nodes[label.node].children.push_back(child->second);
      nodes.push_back({.token = token, .parent = label.node});
    }
    label.node = child->second;
  }
  ++nodes[label.node].labels;
  labels.push_back(std::move(label));
}

}  // namespace rote
