#include "engine/batch/row_identity.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "engine/request_fields.h"
#include "model/formats/digest.h"

namespace rote {

Json RowId(const Json& request, int64_t number) {
  return request.contains("id") && !request["id"].is_null() ? request["id"] : Json(number);
}

IdDigest DigestId(const Json& id, std::string_view context) {
  const auto words = Sha256Words({context, ":", id.is_string() ? id.get<std::string>() : DumpJson(id)});
  return {words[0], words[1]};
}

uint64_t DeriveSeed(uint64_t job_seed, const Json& id) {
  return DigestId(id, std::to_string(job_seed))[0] % kSeedLimit;
}

Json RowMetadata(Json request) {
  if (!request.is_object()) return nullptr;
  Json metadata = Take(request, "metadata");
  const std::vector<std::string> listed = OtherKeys(request);
  if (listed.empty()) return metadata;
  // Json searches an object from its start for each key, and a row may have thousands.
  const std::set<std::string_view> keys(listed.begin(), listed.end());
  const auto is_other = [&](const auto& member) { return keys.contains(member.first); };
  if (metadata.is_null()) metadata = Json::object();
  // Metadata that the keys cannot join without loss moves down a level.
  if (!metadata.is_object() || std::ranges::any_of(metadata.get_ref<Json::object_t&>(), is_other)) {
    metadata = {{"metadata", std::move(metadata)}};
  }
  std::ranges::copy_if(request.get_ref<const Json::object_t&>(),
                       std::back_inserter(metadata.get_ref<Json::object_t&>()), is_other);
  return metadata;
}

}  // namespace rote
