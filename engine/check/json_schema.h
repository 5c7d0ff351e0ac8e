#ifndef ROTE_ENGINE_CHECK_JSON_SCHEMA_H_
#define ROTE_ENGINE_CHECK_JSON_SCHEMA_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "model/support/json.h"

namespace rote {

// Validates documents.
class JsonSchema {
 public:
  // Throws InputError for a schema that is invalid, or has a keyword that would not be enforced.
  explicit JsonSchema(const Json& schema);

  // Why the text is not a valid document, or nothing if it is.
  [[nodiscard]] std::optional<std::string> FindFault(std::string_view text) const;

 private:
  struct Compiled;
  class Validator;

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_JSON_SCHEMA_H_
