#include "engine/rows/row_identity.h"

#include <nlohmann/json.hpp>
#include <string>

#include "engine/request/fields.h"
#include "model/support/digest.h"

namespace rote {
namespace {

// 1.5 and 1.50 are one id. A number that a double would not keep apart from others stays as it was typed.
std::string Spelling(const JsonText& id) {
  if (id.is_string()) return id.Unquoted();
  try {
    return DumpJson(ParseJson(id.text(), {.exact_integers = true}));
  } catch (const InputError&) {
    return id.text();
  }
}

}  // namespace

IdDigest DigestId(const JsonText& id, std::string_view context) {
  const auto words = Sha256Words({context, ":", Spelling(id)});
  return {words[0], words[1]};
}

uint64_t DeriveSeed(uint64_t job_seed, const JsonText& id) {
  return DigestId(id, std::to_string(job_seed))[0] % kSeedLimit;
}

uint64_t SeedOfSample(uint64_t row_seed, int sample) {
  return sample == 0 ? row_seed : DeriveSeed(row_seed, JsonText(sample));
}

}  // namespace rote
