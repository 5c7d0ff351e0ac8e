#ifndef ROTE_MODEL_FORMATS_JSON_H_
#define ROTE_MODEL_FORMATS_JSON_H_

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "model/formats/file.h"

namespace rote {

// Keeps keys in their order, which templates and results show. Look-ups are linear, so walk a large object instead.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr size_t kMaxJsonItems = size_t{1} << 22;  // Keys and values. So many may take 500 MB in memory.

// Throws InputError that says where the text goes wrong. A leading BOM is skipped.
Json ParseJson(std::string_view text, size_t max_items = kMaxJsonItems);

struct JsonSize {
  size_t items = 0;       // Keys and values, at any depth.
  size_t text_bytes = 0;  // Of the keys and strings.
};

JsonSize SizeOf(const Json& value);

// For `count` more keys in an object, which copies all its values each time that it grows. Null becomes an object.
void MakeRoom(Json& object, size_t count);

// One line, with any invalid UTF-8 replaced by U+FFFD.
std::string DumpJson(const Json& value);

// DumpJson cut to a few dozen characters, for quoting an untrusted value in a message.
std::string AbridgeJson(const Json& value);

// For a model's own files: throws ModelError that names the file.
Json ReadModelJsonObject(const std::filesystem::path& path, size_t max_bytes = kMaxFileBytes);

}  // namespace rote

#endif  // ROTE_MODEL_FORMATS_JSON_H_
