#include "model/vision/image/source.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "kernels/error.h"
#include "model/support/ascii.h"
#include "model/support/file.h"
#include "model/vision/image/formats.h"

namespace rote {
namespace {

constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// The value of each base64 digit, and -1 for other bytes.
constexpr auto kBase64Digits = [] {
  std::array<int, 256> digits = {};
  digits.fill(-1);
  for (int value = 0; value < 64; ++value) digits[kAlphabet[value]] = value;
  return digits;
}();

std::string ShortLine(std::string_view text, size_t limit) {
  std::string line(text.substr(0, limit));
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text.size() > limit ? line + "..." : line;
}

bool IsUrl(std::string_view source) {
  const auto scheme_end =
      std::ranges::find_if(source, [](unsigned char c) { return std::isalnum(c) == 0 && c != '+' && c != '-'; });
  return std::string_view(scheme_end, source.end()).starts_with("://");
}

ImageFile ReadDataUrl(std::string_view url) {
  constexpr std::string_view kEncoding = ";base64,";
  ImageFile file = {ShortLine(url, 40)};
  const size_t start = url.find(',') + 1;  // 0 if there is no comma.
  if (start < kEncoding.size() || AsciiLowerCase(url.substr(start - kEncoding.size(), kEncoding.size())) != kEncoding) {
    throw InvalidImage(file.name, "a data: URL must have the form data:image/png;base64,DATA");
  }
  const size_t end = url.find_last_not_of("= \t\r\n") + 1;
  if ((end - start) * 3 / 4 > kMaxFileBytes) {
    throw InvalidImage(file.name, fmt::format("it is too large; the limit is {}", FormatBytes(kMaxFileBytes)));
  }
  uint32_t bits = 0;
  int bit_count = 0;
  for (size_t i = start; i < end; ++i) {
    const auto c = static_cast<uint8_t>(url[i]);
    if (kBase64Digits[c] < 0) {
      if (std::isspace(c) != 0) continue;  // Encoders wrap their lines.
      throw InvalidImage(file.name, fmt::format("character {} of the URL is not base64", i + 1));
    }
    bits = bits << 6 | kBase64Digits[c];
    bit_count += 6;
    if (bit_count >= 8) {
      bit_count -= 8;
      file.bytes.push_back(static_cast<char>(bits >> bit_count));
    }
  }
  if (bit_count == 6) throw InvalidImage(file.name, "its base64 is cut short");
  return file;
}

ImageFile ReadFile(std::string_view source, const ImageAccess& access) {
  const std::string name = ShortLine((access.folder / source).native(), 400);
  if (source.find('\0') != std::string_view::npos) throw InvalidImage(name, "its path has a NUL character");
  const std::optional<std::filesystem::path> path = access.Find(source);
  if (!path) {
    throw InvalidImage(name, "it is outside the request file's folder and the working directory; add --image-root");
  }
  try {
    return {name, ReadWholeFile(*path)};
  } catch (const UnreadableFile& error) {
    throw InvalidImage(name, error.reason());
  }
}

}  // namespace

std::optional<std::filesystem::path> ImageAccess::Find(std::string_view path) const {
  if (roots.empty()) return folder / path;
  try {
    const std::filesystem::path file = ResolvePath(folder / path);
    const auto holds = [&](const std::filesystem::path& root) {
      return std::ranges::mismatch(root, file).in1 == root.end();
    };
    return std::ranges::any_of(roots, holds) ? std::optional(file) : std::nullopt;
  } catch (const SystemError&) {
    return std::nullopt;  // A message of its own would tell that the loop of links exists.
  }
}

ImageFile ReadImageSource(std::string_view source, const ImageAccess& access) {
  if (IsDataUrl(source)) return ReadDataUrl(source);
  if (!access.reads_files) {
    throw InvalidImage(ShortLine(source, 100), "the server reads no file and fetches no URL; send a data: URL");
  }
  if (source.empty()) throw InvalidImage("\"\"", "give a file's path or a data: URL");
  if (IsUrl(source)) {
    throw InvalidImage(ShortLine(source, 100), "rote never fetches a URL; give a file's path or a data: URL");
  }
  return ReadFile(source, access);
}

bool IsDataUrl(std::string_view source) { return AsciiLowerCase(source.substr(0, 5)) == "data:"; }

std::string DataUrl(std::string_view bytes) {
  std::string url = "data:;base64,";
  const auto byte = [&](size_t at) { return at < bytes.size() ? static_cast<uint8_t>(bytes[at]) : 0; };
  for (size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    url += kAlphabet[(byte(bit / 8) << 8 | byte(bit / 8 + 1)) >> (10 - bit % 8) & 63];
  }
  return url;
}

}  // namespace rote
