#ifndef ROTE_ENGINE_REQUEST_DROPPED_MESSAGES_H_
#define ROTE_ENGINE_REQUEST_DROPPED_MESSAGES_H_

#include "model/chat/chat_template.h"

namespace rote {

// Throws InputError that names the first message, tool call, tool or document that the template leaves out of the
// prompt. The first `unlisted` messages are not in the request's own list, so they are not counted.
void RefuseIfDropped(const ChatTemplate& chat_template, Json messages, const Json& arguments,
                     const ChatOptions& options, size_t unlisted);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_DROPPED_MESSAGES_H_
