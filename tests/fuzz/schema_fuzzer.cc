// The input is a JSON Schema. If it compiles, a random walk through it must meet no dead end, and must end in JSON.

#include <nlohmann/json.hpp>
#include <random>
#include <string>

#include "engine/constraint/constraint.h"
#include "tests/fuzz/fuzzer.h"

void rote::fuzz::Fuzz(std::string_view input) {
  const Json schema = ParseJson(input);
  if (!schema.is_object()) throw InputError("no schema");
  const auto constraint = std::make_shared<Constraint>(schema);
  Matcher matcher(constraint, Matcher::Padding::kNone);
  std::minstd_rand random(input.size());
  std::string text;
  while (text.size() < 100 && matcher.state() != kEmptyText) {
    // Quotes and closing brackets come more often, so that answers end.
    auto byte = static_cast<uint8_t>(random() % 2 == 0 ? random() : "\"]}"[random() % 3]);
    for (int tried = 1; constraint->pool().After(matcher.state(), byte) == kNoText; ++tried, ++byte) {
      Require(tried < 256, "every state can go on");
    }
    text += static_cast<char>(byte);
    matcher.Feed({&text.back(), 1});
    if (text.size() == 10) constraint->Forget();
    if (matcher.may_end()) Require(Json::accept(text), "a finished answer is JSON");
  }
}
