#ifndef ROTE_ENGINE_REQUEST_OTHER_KEYS_H_
#define ROTE_ENGINE_REQUEST_OTHER_KEYS_H_

#include <optional>
#include <string>
#include <string_view>

#include "model/support/json_text.h"

// Keys that are not in the table of settings.
namespace rote {

// Why the key cannot pass as data, if it is a setting that rote lacks or a near miss of one that it has.
std::optional<std::string> FaultAsOtherKey(std::string_view key);

// Whether it is a setting that rote lacks, with a value that asks for nothing. API clients often spell out defaults.
bool AsksForNothing(const JsonMember& member);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_OTHER_KEYS_H_
