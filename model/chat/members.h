#ifndef ROTE_MODEL_CHAT_MEMBERS_H_
#define ROTE_MODEL_CHAT_MEMBERS_H_

#include <string_view>

#include "model/chat/value.h"

// Items, attributes and methods. A member that is missing is undefined, and a member of undefined is a failure.
namespace rote::jinja {

// object.name, which prefers a method to an item. `key` is the name as a string value.
Value GetAttribute(const Value& object, std::string_view name, const Value& key);

// object[key], which prefers an item to a method.
Value GetItem(const Value& object, const Value& key, Budget& budget);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_CHAT_MEMBERS_H_
