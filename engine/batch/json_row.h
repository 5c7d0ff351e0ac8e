#ifndef ROTE_ENGINE_BATCH_JSON_ROW_H_
#define ROTE_ENGINE_BATCH_JSON_ROW_H_

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "model/formats/json.h"

// Rows of JSON that may be broken or past a limit.
namespace rote {

// Follows the brackets and quotes of JSON text without parsing it.
struct JsonNesting {
  int64_t depth = 0;
  bool in_string = false;
  bool escaped = false;
  int64_t deepest = 0;
  int64_t items = 0;  // Keys and values.
  int64_t outer_keys = 0;

  void Step(char byte) {
    if (in_string) {
      in_string = escaped || byte != '"';
      escaped = !escaped && byte == '\\';
      return;
    }
    in_string = byte == '"';
    const bool opens = byte == '{' || byte == '[';
    if (opens) deepest = std::max(deepest, ++depth);
    if (opens || byte == ',' || byte == ':') ++items;
    if (byte == ':' && depth == 1) ++outer_keys;
    if (byte == '}' || byte == ']') --depth;
  }

  [[nodiscard]] bool inside() const { return in_string || depth > 0; }
};

// Throws InputError unless the text is an object within the limits of a row.
Json ParseJsonRow(std::string_view text);

// The keys that say whose row this is, as far as they can be told in a row that ParseJsonRow refuses.
Json SalvageIdentity(std::string_view text);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_JSON_ROW_H_
