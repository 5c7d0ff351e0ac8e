#include "engine/server/access.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include "engine/server/refusal.h"
#include "model/support/ascii.h"
#include "model/support/digest.h"

namespace rote {
namespace {

// Any port will do, as a tunnel may have another.
std::string NameIn(std::string_view host) {
  if (host.starts_with('[')) return std::string(host.substr(1, host.find(']') - 1));
  return AsciiLowerCase(host.substr(0, host.find(':')));
}

}  // namespace

bool IsLoopback(const std::string& address) {
  if (in_addr four{}; inet_pton(AF_INET, address.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  in6_addr six{};
  return inet_pton(AF_INET6, address.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

void RefuseWebPages(std::string_view host, std::string_view origin, std::string_view own_name) {
  const std::string name = NameIn(host);
  if (!host.empty() && name != "localhost" && name != AsciiLowerCase(own_name) && !IsLoopback(name)) {
    throw Refusal(403, "foreign_host", "the Host header does not name this machine's loopback; call it as localhost");
  }
  if (!origin.empty() && origin != "http://" + std::string(host)) {
    throw Refusal(403, "foreign_origin", "the request has a web page's Origin, and pages may not use this server");
  }
}

void CheckApiKey(std::string_view authorization, std::string_view key) {
  constexpr std::string_view kScheme = "bearer ";
  // Digests are compared, so that the time taken tells nothing of the key.
  if (AsciiLowerCase(authorization.substr(0, kScheme.size())) == kScheme &&
      Sha256Words({Trimmed(authorization.substr(kScheme.size()))}) == Sha256Words({key})) {
    return;
  }
  throw Refusal(401, "invalid_api_key", "the API key is missing or wrong; send the header Authorization: Bearer KEY");
}

}  // namespace rote
