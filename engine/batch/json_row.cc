#include "engine/batch/json_row.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "engine/batch/text_stream.h"
#include "kernels/error.h"
#include "model/formats/ascii.h"

namespace rote {
namespace {

// A record must be read back to resume, and it may hold a row's value two levels lower, in metadata.metadata.
constexpr int kMaxRowDepth = kMaxJsonDepth - 2;
constexpr int kMaxRowItems = 1 << 21;

struct Member {
  std::string_view key;  // With its quotes.
  std::string_view value;
  JsonNesting nesting;  // At the value's end.
};

// Removes the next value from the text.
std::string_view CutValue(std::string_view& text, JsonNesting& nesting) {
  text = Trimmed(text);
  size_t size = 0;
  while (size < text.size() && (size == 0 || nesting.inside())) nesting.Step(text[size++]);
  const bool is_scalar = size == 1;
  if (is_scalar) size = std::min(text.find_first_of(",} \t\r\n\""), text.size());
  const std::string_view value = text.substr(0, size);
  text = Trimmed(text.substr(size));
  return value;
}

// An object's members, up to the first fault between them or to one more than a row may have.
std::vector<Member> CutMembers(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_of("{[\""), text.size()));
  std::vector<Member> members;
  while (text.starts_with(members.empty() ? '{' : ',') && members.size() <= kMaxColumns) {
    Member member;
    text.remove_prefix(1);
    member.key = CutValue(text, member.nesting);
    if (!text.starts_with(':')) break;
    text.remove_prefix(1);
    member.value = CutValue(text, member.nesting);
    members.push_back(member);
  }
  return members;
}

// `nesting` is that of a whole row, or of a value within `levels_above` of its brackets.
void CheckNesting(const JsonNesting& nesting, int levels_above) {
  if (nesting.deepest + levels_above > kMaxRowDepth) {
    throw InputError(fmt::format("the row is nested over {} levels deep", kMaxRowDepth));
  }
  if (nesting.items > kMaxRowItems) throw InputError(fmt::format("the row has over {} keys and values", kMaxRowItems));
}

}  // namespace

Json ParseJsonRow(std::string_view text) {
  JsonNesting nesting;
  for (const char byte : text) nesting.Step(byte);
  CheckNesting(nesting, 0);
  if (nesting.outer_keys > kMaxColumns) {
    throw InputError(fmt::format("the row has over {} keys of its own; put them in metadata", kMaxColumns));
  }
  Json row = ParseJson(text);
  if (!row.is_object()) throw InputError(fmt::format("the row is {}; expected an object", AbridgeJson(row)));
  return row;
}

Json SalvageIdentity(std::string_view text) {
  Json identity = Json::object();
  for (const auto& [key, value, nesting] : CutMembers(text)) {
    if (key != R"("id")" && key != R"("custom_id")" && key != R"("metadata")") continue;
    try {
      CheckNesting(nesting, 1);
      Json parsed = ParseJson(value);
      identity[std::string(key.substr(1, key.size() - 2))] = std::move(parsed);
    } catch (const InputError&) {
      break;
    }
  }
  return identity;
}

}  // namespace rote
