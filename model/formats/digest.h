#ifndef ROTE_MODEL_FORMATS_DIGEST_H_
#define ROTE_MODEL_FORMATS_DIGEST_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace rote {

enum class HashFunction : uint8_t { kSha1, kSha256 };

// The hash of the parts joined, in lower-case hexadecimal.
std::string HexDigest(HashFunction function, std::initializer_list<std::string_view> parts);

}  // namespace rote

#endif  // ROTE_MODEL_FORMATS_DIGEST_H_
