#include "engine/rows/encoding.h"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "model/support/ascii.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace): for text with NULs.

// One that starts with another comes first.
constexpr auto kMarks = std::to_array<std::pair<std::string_view, std::string_view>>({
    {kByteOrderMark, ""},
    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
    {"\xFF\xFE", "UTF-16LE"},
    {"\xFE\xFF", "UTF-16BE"},
});

}  // namespace

Transcoder::Transcoder(std::string_view source, std::string_view encoding) : source_(source) { Open(encoding); }

void Transcoder::Open(std::string_view encoding) {
  encoding_ = encoding;
  converter_ = nullptr;
  const std::string name = AsciiLowerCase(encoding);
  if (name.empty() || name == "utf-8" || name == "utf8") return;
  // After a slash, iconv takes options that drop or replace characters.
  iconv_t converter = iconv_open("UTF-8", name.find('/') == std::string::npos ? name.c_str() : "none");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw InputError(
        fmt::format("the character set \"{}\" is unknown; `iconv -l` lists those for --encoding", encoding));
  }
  converter_.reset(converter, iconv_close);
}

std::string Transcoder::Convert(std::string_view bytes, bool last) {
  held_ += bytes;
  if (!has_started_) {
    const auto* mark = std::ranges::find_if(kMarks, [&](const auto& any) {
      return held_.starts_with(any.first) || (!last && any.first.starts_with(held_));
    });
    if (mark != kMarks.end() && held_.size() < mark->first.size()) return "";
    if (mark != kMarks.end()) Open(mark->second);
    has_started_ = true;
  }
  if (converter_ == nullptr) return std::exchange(held_, "");

  constexpr size_t kMostBytesPerByte = 12;  // In TSCII, one byte can be four characters.
  std::string text(kMostBytesPerByte * (held_.size() + 1), '\0');
  char* in = held_.data();
  char* out = text.data();
  size_t in_left = held_.size();
  size_t out_left = text.size();
  const bool has_stopped = iconv(converter_.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
  const bool is_invalid = has_stopped && (errno != EINVAL || last);      // EINVAL: a character is cut short.
  if (last) iconv(converter_.get(), nullptr, nullptr, &out, &out_left);  // It may be waiting for an accent.
  text.resize(text.size() - out_left);
  line_ += std::ranges::count(text, '\n');
  if (is_invalid) throw InputError(fmt::format("{} is not valid {} on line {}", source_, encoding_, line_));
  held_.erase(0, held_.size() - in_left);
  return text;
}

void CheckUtf8(std::string_view text, std::string_view source) {
  const size_t valid = ValidUtf8Size(text);
  if (valid < text.size()) {
    throw InputError(fmt::format("{} is not UTF-8 at byte {}; convert it to UTF-8", source, valid));
  }
}

InputError NotUtf8(std::string_view source, int64_t line) {
  return InputError(fmt::format(
      "{} is not UTF-8 on line {}; name its character set, as in --encoding windows-1252 for Western European text",
      source, line));
}

std::string DecodeTextFile(std::string_view bytes, std::string_view source, std::optional<std::string_view> encoding) {
  constexpr size_t kPieceBytes = 1 << 16;
  Transcoder transcoder(source, encoding.value_or(""));
  std::string decoded;
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
    decoded += transcoder.Convert(bytes.substr(at, kPieceBytes), /*last=*/at + kPieceBytes >= bytes.size());
  }
  if (const std::string_view valid(decoded.data(), ValidUtf8Size(decoded)); encoding && valid.size() < decoded.size()) {
    throw NotUtf8(source, std::ranges::count(valid, '\n') + 1);
  }
  CheckUtf8(decoded, source);
  if (const size_t offset = decoded.find('\0'); offset != std::string::npos) {
    throw InputError(fmt::format("{} has a NUL at byte {}, so it is not text or not UTF-8", source, offset));
  }
  if (decoded.starts_with(kByteOrderMark)) decoded.erase(0, kByteOrderMark.size());
  return ReplaceAll(decoded, "\r\n", "\n");
}

}  // namespace rote
