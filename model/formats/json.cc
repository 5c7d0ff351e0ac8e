#include "model/formats/json.h"

#include <fmt/core.h>

#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "kernels/error.h"

namespace rote {
namespace {

// Copying and printing a value recurse, so the depth is bounded where values are made. The parser's own callback could
// do it, but then it searches the whole array at the end of each object in it.
void CheckDepth(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char byte = text[i];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += byte == '\\';
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if ((byte == '[' || byte == '{') && ++depth > kMaxJsonDepth) {
      throw InputError(fmt::format("JSON is nested over {} levels deep", kMaxJsonDepth));
    }
  }
}

}  // namespace

Json ParseJson(std::string_view text) {
  CheckDepth(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    // The library goes on to quote what it read, which may be long, or not be text.
    throw InputError(fmt::format("not valid JSON: {}", reason.substr(0, reason.find("; last read"))));
  }
}

std::string DumpJson(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string AbridgeJson(const Json& value) {
  constexpr size_t kMaxLength = 100;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

std::string ReadModelFile(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = size_t{256} << 20;
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error) throw ModelError(fmt::format("cannot read {}: {}", path.string(), error.message()));
  if (size > kMaxBytes) {
    throw ModelError(
        fmt::format("{} has {}; the limit is {}", path.string(), FormatBytes(size), FormatBytes(kMaxBytes)));
  }
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), static_cast<std::streamsize>(size))) {
    throw ModelError(fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(errno)));
  }
  return text;
}

Json ReadModelJsonObject(const std::filesystem::path& path) {
  try {
    Json value = ParseJson(ReadModelFile(path));
    if (!value.is_object()) throw InputError("expected a JSON object");
    return value;
  } catch (const InputError& error) {
    throw ModelError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace rote
