#ifndef ROTE_MODEL_SUPPORT_DIGEST_H_
#define ROTE_MODEL_SUPPORT_DIGEST_H_

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace rote {

enum class HashFunction : uint8_t { kSha1, kSha256 };

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

bool IsHexDigest(std::string_view text, size_t digits);

// The hash of the parts joined, in lower-case hexadecimal.
std::string HexDigest(HashFunction function, std::initializer_list<std::string_view> parts);

// The SHA-256 of the parts joined, as big-endian words.
std::array<uint64_t, 4> Sha256Words(std::initializer_list<std::string_view> parts);

// XXH3's 128 bits, which are many times as quick. They show change, but someone could craft a collision.
std::array<uint64_t, 2> QuickDigest(std::span<const std::byte> bytes);

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_DIGEST_H_
