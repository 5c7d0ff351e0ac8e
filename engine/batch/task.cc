#include "engine/batch/task.h"

#include <fmt/core.h>

#include "model/support/digest.h"

namespace rote {

std::string Task::RecordHash(const std::string& first_hash) const {
  if (!endpoint) return first_hash;
  return HexDigest(HashFunction::kSha256,
                   {first_hash, fmt::format(" {} {}", static_cast<int>(*endpoint), requests.size())});
}

}  // namespace rote
