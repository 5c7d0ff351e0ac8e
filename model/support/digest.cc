#include "model/support/digest.h"

// OpenSSL's newer interface reads the host's configuration, and would link in all of its algorithms.
#define OPENSSL_SUPPRESS_DEPRECATED
#define XXH_INLINE_ALL

#include <fmt/format.h>
#include <openssl/sha.h>
#include <xxhash.h>

namespace rote {
namespace {

template <typename State, size_t kBytes, auto kStart, auto kAdd, auto kFinish>
std::array<unsigned char, kBytes> Hash(std::initializer_list<std::string_view> parts) {
  State state;
  kStart(&state);
  for (const std::string_view part : parts) kAdd(&state, part.data(), part.size());
  std::array<unsigned char, kBytes> digest = {};
  kFinish(digest.data(), &state);
  return digest;
}

constexpr auto kSha1 = Hash<SHA_CTX, SHA_DIGEST_LENGTH, SHA1_Init, SHA1_Update, SHA1_Final>;
constexpr auto kSha256 = Hash<SHA256_CTX, SHA256_DIGEST_LENGTH, SHA256_Init, SHA256_Update, SHA256_Final>;

}  // namespace

bool IsHexDigest(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string HexDigest(HashFunction function, std::initializer_list<std::string_view> parts) {
  const auto hex = [](std::span<const unsigned char> bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); };
  return function == HashFunction::kSha1 ? hex(kSha1(parts)) : hex(kSha256(parts));
}

std::array<uint64_t, 4> Sha256Words(std::initializer_list<std::string_view> parts) {
  const auto bytes = kSha256(parts);
  std::array<uint64_t, 4> words{};
  for (size_t index = 0; index < bytes.size(); ++index) words[index / 8] = words[index / 8] << 8 | bytes[index];
  return words;
}

std::array<uint64_t, 2> QuickDigest(std::span<const std::byte> bytes) {
  const XXH128_hash_t digest = XXH3_128bits(bytes.data(), bytes.size());
  return {digest.high64, digest.low64};
}

}  // namespace rote
