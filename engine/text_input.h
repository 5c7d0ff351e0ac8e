#ifndef ROTE_ENGINE_TEXT_INPUT_H_
#define ROTE_ENGINE_TEXT_INPUT_H_

#include <string>
#include <string_view>

// Both throw InputError that starts with `source` and gives the offset of the fault.
namespace rote {

void CheckUtf8(std::string_view text, std::string_view source);

// A text file as people save it (UTF-8, or UTF-16 with a byte-order mark) to UTF-8 with no mark and LF for CRLF.
std::string DecodeTextFile(std::string_view bytes, std::string_view source);

}  // namespace rote

#endif  // ROTE_ENGINE_TEXT_INPUT_H_
