#ifndef ROTE_MODEL_SUPPORT_JSON_H_
#define ROTE_MODEL_SUPPORT_JSON_H_

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "model/support/file.h"

namespace rote {

// Keeps keys in their order, which templates and results show. Look-ups are linear, so walk a large object instead.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr size_t kMaxJsonItems = size_t{1} << 22;  // Keys and values. So many may take 500 MB in memory.

struct JsonRules {
  std::string_view subject = "JSON";  // What a message calls text that is past a limit.
  size_t max_items = kMaxJsonItems;
  int max_depth = kMaxJsonDepth;
  bool non_finite = false;      // Takes NaN, Infinity and -Infinity, as Python writes them.
  bool exact_integers = false;  // Refuses an integer past 64 bits, which else becomes the nearest double.
};

// Throws InputError that says where the text goes wrong. A leading BOM is skipped.
Json ParseJson(std::string_view text, const JsonRules& rules = {});

struct JsonSize {
  size_t items = 0;       // Keys and values, at any depth.
  size_t text_bytes = 0;  // Of the keys and strings.
};

JsonSize SizeOf(const Json& value);

// One line, with any invalid UTF-8 replaced by U+FFFD.
std::string DumpJson(const Json& value);

// DumpJson cut to a few dozen characters, for quoting an untrusted value in a message.
std::string AbridgeJson(const Json& value);

// Prints with the fewest digits that read back as this float, where a plain conversion would print 17.
Json FloatJson(float value);

// The text of a model's own file, which Python may have written. Throws InputError.
Json ParseModelJsonObject(std::string_view text);
// The same from a file: throws ModelError that names the file.
Json ReadModelJsonObject(const std::filesystem::path& path, size_t max_bytes = kMaxFileBytes);

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_JSON_H_
