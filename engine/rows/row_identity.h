#ifndef ROTE_ENGINE_ROWS_ROW_IDENTITY_H_
#define ROTE_ENGINE_ROWS_ROW_IDENTITY_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "model/support/json_text.h"

// What a row's id decides.
namespace rote {

// 128 bits that stand for an id, and `context` with it, in an index. 7 and "7" are one id, as a sheet has only text.
using IdDigest = std::array<uint64_t, 2>;
IdDigest DigestId(const JsonText& id, std::string_view context = "");

// The seed of a row that has none of its own. It is below kSeedLimit.
uint64_t DeriveSeed(uint64_t job_seed, const JsonText& id);
// Sample 0 has the row's seed, so that more samples keep the first.
uint64_t SeedOfSample(uint64_t row_seed, int sample);

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_ROW_IDENTITY_H_
