#ifndef ROTE_ENGINE_ROWS_ENCODING_H_
#define ROTE_ENGINE_ROWS_ENCODING_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/error.h"

// From bytes to UTF-8. Faults throw InputError that starts with `source`.
namespace rote {

// Converts a stream from the character set of its byte-order mark, which it keeps, or else from `encoding`. UTF-8, for
// which `encoding` may be empty, passes unchecked.
class Transcoder {
 public:
  Transcoder(std::string_view source, std::string_view encoding);

  // The pieces may be cut anywhere.
  std::string Convert(std::string_view bytes, bool last);

 private:
  void Open(std::string_view encoding);

  std::string source_;
  std::string encoding_;
  std::shared_ptr<void> converter_;  // iconv's. Null for UTF-8.
  std::string held_;
  bool has_started_ = false;
  int64_t line_ = 1;
};

void CheckUtf8(std::string_view text, std::string_view source);

// For a file whose character set --encoding can name.
InputError NotUtf8(std::string_view source, int64_t line);

// A text file to UTF-8 with no mark and LF for CRLF. `encoding` is absent where the user cannot name one.
std::string DecodeTextFile(std::string_view bytes, std::string_view source,
                           std::optional<std::string_view> encoding = std::nullopt);

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_ENCODING_H_
