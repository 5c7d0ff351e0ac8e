#include "engine/batch/row_identity.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "engine/request_fields.h"
#include "model/formats/digest.h"

namespace rote {

Json RowId(const Json& request, int64_t number) {
  return request.contains("id") && !request["id"].is_null() ? request["id"] : Json(number);
}

IdDigest DigestId(const Json& id, std::string_view context) {
  const std::string digits =
      HexDigest(HashFunction::kSha256, {context, ":", id.is_string() ? id.get<std::string>() : DumpJson(id)});
  return {std::stoull(digits.substr(0, 16), nullptr, 16), std::stoull(digits.substr(16, 16), nullptr, 16)};
}

uint64_t DeriveSeed(uint64_t job_seed, const Json& id) {
  return DigestId(id, std::to_string(job_seed))[0] % kSeedLimit;
}

Json RowMetadata(const Json& request) {
  if (!request.is_object()) return nullptr;
  Json metadata = request.value("metadata", Json());
  const std::vector<std::string> keys = OtherKeys(request);
  if (keys.empty()) return metadata;
  // Metadata that the keys cannot join without loss moves down a level.
  const bool clashes = std::ranges::any_of(keys, [&](const std::string& key) { return metadata.contains(key); });
  if (!metadata.is_null() && (clashes || !metadata.is_object())) metadata = {{"metadata", std::move(metadata)}};
  for (const std::string& key : keys) metadata[key] = request[key];
  return metadata;
}

}  // namespace rote
