#ifndef ROTE_ENGINE_BATCH_ROW_IDENTITY_H_
#define ROTE_ENGINE_BATCH_ROW_IDENTITY_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "model/formats/json.h"

// What a row of a request file is called, seeded with and carries along. `request` may be any JSON value.
namespace rote {

// The row's own `id`, or else its number.
Json RowId(const Json& request, int64_t number);

// 128 bits that stand for an id, and `context` with it, in an index. 7 and "7" are one id, as a sheet has only text.
using IdDigest = std::array<uint64_t, 2>;
IdDigest DigestId(const Json& id, std::string_view context = "");

// The seed of a row that has none of its own. It is below kSeedLimit.
uint64_t DeriveSeed(uint64_t job_seed, const Json& id);

// The row's `metadata` joined by its OtherKeys, or null if it has neither. Remove keys that the command reads first.
Json RowMetadata(Json request);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_ROW_IDENTITY_H_
