#ifndef ROTE_MODEL_CHAT_CALL_SYNTAX_H_
#define ROTE_MODEL_CHAT_CALL_SYNTAX_H_

#include <cstdint>
#include <string_view>

#include "model/chat/chat_template.h"

namespace rote {

inline constexpr std::string_view kGemmaQuote = "<|\"|>";

// How a model writes a call of a tool.
struct CallSyntax {
  enum class Body : uint8_t {
    kJson,          // {"name": …, "arguments" or "parameters": {…}}, or a list of those
    kNameThenJson,  // NAME, any marks, {…}
    kElements,      // <function=NAME> <parameter=KEY> VALUE </parameter> </function>
    kBareKeys,      // call:NAME{key:kGemmaQuote text kGemmaQuote,n:5}
  };

  std::string_view sign;  // In a template's call of "probe", less white space.
  std::string_view open;
  std::string_view close;  // May be empty.
  Body body = Body::kJson;
  std::string_view before_name;  // From the answer's start, in a call that is forced.
  std::string_view after_name;
  bool may_lack_open = false;  // A call is then the whole answer.
};

// By how the template writes an earlier call. Null if it does so in no way that rote knows.
const CallSyntax* FindCallSyntax(const ChatTemplate& chat_template);

}  // namespace rote

#endif  // ROTE_MODEL_CHAT_CALL_SYNTAX_H_
