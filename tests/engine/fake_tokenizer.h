#ifndef ROTE_TESTS_ENGINE_FAKE_TOKENIZER_H_
#define ROTE_TESTS_ENGINE_FAKE_TOKENIZER_H_

#include <array>
#include <map>
#include <string>
#include <vector>

#include "model/tokenizer/tokenizer.h"

namespace rote {

inline constexpr int32_t kEndOfText = 0;
inline constexpr int32_t kEndOfTurn = 1;
inline constexpr std::array kEndTokens = {kEndOfText, kEndOfTurn};

// Its vocabulary is the two end tokens and whatever pieces a test names.
class FakeTokenizer : public Tokenizer {
 public:
  FakeTokenizer() {
    Id("<eos>");
    Id("<eot>");
  }

  int32_t Id(const std::string& piece) {
    const auto [entry, is_new] = ids_.try_emplace(piece, pieces_.size());
    if (is_new) pieces_.emplace_back(entry->first);
    return entry->second;
  }

  // A token for each byte, which a test must have named.
  [[nodiscard]] std::vector<int32_t> Encode(const MarkedText& text, bool /*add_special*/) const override {
    std::vector<int32_t> tokens;
    for (const char byte : text.text) tokens.push_back(ids_.at(std::string(1, byte)));
    return tokens;
  }
  [[nodiscard]] int size() const override { return static_cast<int>(pieces_.size()); }
  [[nodiscard]] std::optional<int32_t> end_token() const override { return kEndOfText; }
  [[nodiscard]] std::string_view TokenBytes(int32_t token) const override { return pieces_.at(token); }
  [[nodiscard]] bool IsSpecial(int32_t token) const override { return token <= kEndOfTurn; }
  [[nodiscard]] bool strips_leading_space() const override { return true; }

 private:
  std::map<std::string, int32_t> ids_;
  std::vector<std::string_view> pieces_;
};

}  // namespace rote

#endif  // ROTE_TESTS_ENGINE_FAKE_TOKENIZER_H_
