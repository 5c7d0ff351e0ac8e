#include "model/formats/digest.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <array>
#include <memory>

#include "kernels/error.h"

namespace rote {

std::string HexDigest(HashFunction function, std::initializer_list<std::string_view> parts) {
  const auto check = [](bool succeeded) {
    if (!succeeded) throw SystemError("OpenSSL could not compute a hash; check its configuration");
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hasher(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(hasher != nullptr);
  check(EVP_DigestInit_ex(hasher.get(), function == HashFunction::kSha1 ? EVP_sha1() : EVP_sha256(), nullptr) == 1);
  for (const std::string_view part : parts) check(EVP_DigestUpdate(hasher.get(), part.data(), part.size()) == 1);

  std::array<unsigned char, EVP_MAX_MD_SIZE> digest = {};
  unsigned length = 0;
  check(EVP_DigestFinal_ex(hasher.get(), digest.data(), &length) == 1);
  std::string digits;
  for (unsigned i = 0; i < length; ++i) digits += fmt::format("{:02x}", digest[i]);
  return digits;
}

}  // namespace rote
