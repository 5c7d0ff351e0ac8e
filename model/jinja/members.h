#ifndef ROTE_MODEL_JINJA_MEMBERS_H_
#define ROTE_MODEL_JINJA_MEMBERS_H_

#include <string_view>

#include "model/jinja/value.h"

// Items, attributes and methods. A member that is missing is undefined, and a member of undefined is a failure.
namespace rote::jinja {

// All of Python's, so that one which is not implemented is refused rather than taken for undefined.
inline constexpr std::string_view kStringMethods =
    " capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha isascii"
    " isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower lstrip"
    " maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split"
    " splitlines startswith strip swapcase title translate upper zfill ";
inline constexpr std::string_view kListMethods = " copy count index ";
inline constexpr std::string_view kDictMethods = " copy fromkeys get items keys values ";

// object.name, which prefers a method to an item. `key` is the name as a string value.
Value GetAttribute(const Value& object, std::string_view name, const Value& key);

// object[key], which prefers an item to a method.
Value GetItem(const Value& object, const Value& key);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_MEMBERS_H_
