#ifndef ROTE_ENGINE_REQUEST_PROMPT_H_
#define ROTE_ENGINE_REQUEST_PROMPT_H_

#include "engine/request/fields.h"
#include "engine/request/image_loader.h"
#include "engine/request/message_images.h"
#include "model/chat/chat_template.h"

namespace rote {

struct PromptText {
  MarkedText text;
  bool raw = false;  // No template made it, so the tokenizer adds its BOS.
};

// The text of fields that have their defaults, and a prompt or messages. It takes the texts out of them, as those may
// be too large to copy, and adds their images to `images`. `chat_template` may be null. Faults throw InputError.
PromptText RenderPrompt(RequestFields& fields, const ChatTemplate* chat_template, const ImageOrigins& origins,
                        ImageLoader& images);

// Throws InputError, which ends with `reason`, if the fields need a chat template.
void RefuseTemplateSettings(const RequestFields& fields, std::string_view reason);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_PROMPT_H_
