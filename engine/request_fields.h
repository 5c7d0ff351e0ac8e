#ifndef ROTE_ENGINE_REQUEST_FIELDS_H_
#define ROTE_ENGINE_REQUEST_FIELDS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/formats/json.h"

// The keys of a request object and the values that each may have, whatever the model. A null counts as absent.
namespace rote {

// Seeds stay below this, so that readers that hold JSON numbers in doubles keep them exact.
inline constexpr uint64_t kSeedLimit = uint64_t{1} << 53;

// Throws InputError, which calls the field `name`, unless the known field `key` may have this value.
void CheckField(std::string_view key, const Json& value, std::string_view name);

// The request's known fields, checked, over `defaults`, which are checked already. Throws InputError, also for a key
// that is a near miss of a field or a setting that rote lacks.
Json CheckedFields(const Json& request, const Json& defaults);

// The schema or the list of choices that checked fields hold the answer to, or null.
const Json* ConstraintOf(const Json& fields);

// Removes a key and returns its value, or null.
Json Take(Json& object, const char* key);

// The keys that mean nothing to rote.
std::vector<std::string> OtherKeys(const Json& request);

// Reads YYYY-MM-DD or "today".
std::optional<std::chrono::year_month_day> ParseDate(std::string_view text);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_FIELDS_H_
