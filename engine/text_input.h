#ifndef ROTE_ENGINE_TEXT_INPUT_H_
#define ROTE_ENGINE_TEXT_INPUT_H_

#include <bit>
#include <optional>
#include <string>
#include <string_view>

// Faults throw InputError that starts with `source` and gives the offset of the fault.
namespace rote {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Turns a stream that starts with a UTF-16 byte-order mark into UTF-8, mark and all. Any other passes unchanged.
class Utf16Filter {
 public:
  explicit Utf16Filter(std::string_view source) : source_(source) {}

  // The pieces may be cut anywhere.
  std::string Convert(std::string_view bytes, bool last);

 private:
  std::string source_;
  std::optional<std::endian> order_;
  std::string held_;
  size_t offset_ = 0;  // Of held_ in the stream.
  int high_surrogate_ = 0;
};

std::string Windows1252ToUtf8(std::string_view bytes);

void CheckUtf8(std::string_view text, std::string_view source);

// A text file as people save it (UTF-8, or UTF-16 with a byte-order mark) to UTF-8 with no mark and LF for CRLF.
std::string DecodeTextFile(std::string_view bytes, std::string_view source);

}  // namespace rote

#endif  // ROTE_ENGINE_TEXT_INPUT_H_
