#include "model/support/digest.h"

// OpenSSL's newer interface reads the host's configuration, and would link in all of its algorithms.
#define OPENSSL_SUPPRESS_DEPRECATED
#define XXH_INLINE_ALL

#include <fmt/core.h>
#include <openssl/sha.h>
#include <xxhash.h>

namespace rote {
namespace {

template <typename State, size_t kBytes, auto kStart, auto kAdd, auto kFinish>
std::string Hash(std::initializer_list<std::string_view> parts) {
  State state;
  kStart(&state);
  for (const std::string_view part : parts) kAdd(&state, part.data(), part.size());
  std::array<unsigned char, kBytes> digest = {};
  kFinish(digest.data(), &state);
  std::string digits;
  for (const unsigned char byte : digest) digits += fmt::format("{:02x}", byte);
  return digits;
}

}  // namespace

bool IsHexDigest(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string HexDigest(HashFunction function, std::initializer_list<std::string_view> parts) {
  if (function == HashFunction::kSha1) {
    return Hash<SHA_CTX, SHA_DIGEST_LENGTH, SHA1_Init, SHA1_Update, SHA1_Final>(parts);
  }
  return Hash<SHA256_CTX, SHA256_DIGEST_LENGTH, SHA256_Init, SHA256_Update, SHA256_Final>(parts);
}

std::array<uint64_t, 4> Sha256Words(std::initializer_list<std::string_view> parts) {
  const std::string digits = HexDigest(HashFunction::kSha256, parts);
  const auto word = [&](size_t index) { return std::stoull(digits.substr(16 * index, 16), nullptr, 16); };
  return {word(0), word(1), word(2), word(3)};
}

std::array<uint64_t, 2> QuickDigest(std::span<const std::byte> bytes) {
  const XXH128_hash_t digest = XXH3_128bits(bytes.data(), bytes.size());
  return {digest.high64, digest.low64};
}

}  // namespace rote
