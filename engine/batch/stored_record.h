#ifndef ROTE_ENGINE_BATCH_STORED_RECORD_H_
#define ROTE_ENGINE_BATCH_STORED_RECORD_H_

#include "model/support/json_text.h"

// What a record says when it is read back, in rote's format or OpenAI's.
namespace rote {

const JsonText& IdOf(const JsonObject& record);

// What is neither is no record.
bool IsFailure(const JsonObject& record);
bool IsSuccess(const JsonObject& record);

// Whether a limit on its length ended any of its answers.
bool WasCutShort(const JsonObject& record);

// Both are null unless it is a success in OpenAI's format.
JsonText OpenAiBodyOf(const JsonObject& record);
Json OpenAiChoicesOf(const JsonObject& record);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_STORED_RECORD_H_
