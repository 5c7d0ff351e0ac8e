#ifndef ROTE_ENGINE_REQUEST_MESSAGES_H_
#define ROTE_ENGINE_REQUEST_MESSAGES_H_

#include "engine/request/fields.h"
#include "model/chat/chat_template.h"

// From the many spellings of a conversation to the one that templates read. Faults throw InputError.
namespace rote {

// The system message, then the prompt or the messages. `arguments` are the template's.
Json TakeMessages(RequestFields& fields, const ChatTemplate& chat_template, const Json& arguments);

// OpenAI's API holds a tool call's arguments in a string, and most templates want the object. Returns whether there was
// such a string.
bool ParseToolArguments(Json& messages);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_MESSAGES_H_
