#ifndef ROTE_MODEL_JINJA_LEXER_H_
#define ROTE_MODEL_JINJA_LEXER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/jinja/value.h"

namespace rote::jinja {

struct Token {
  // The delimiters of tags are symbols like any other: "{{", "}}", "{%" and "%}".
  enum class Kind : uint8_t { kText, kLiteral, kName, kSymbol, kEnd };

  Kind kind;
  int line;
  std::string spelling;  // Of a name or a symbol.
  Value value;           // Of text or a literal.
};

// With Jinja's trim_blocks and lstrip_blocks. The last token is kEnd.
std::vector<Token> Tokenize(std::string_view source);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_LEXER_H_
