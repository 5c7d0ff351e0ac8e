#include "engine/check/expectations.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check/json_schema.h"
#include "engine/constraint/schema.h"
#include "engine/request/result_json.h"
#include "engine/request/settings.h"
#include "model/support/regex.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

using Fault = std::optional<std::string>;

// The characters around a byte, in quotes.
std::string Excerpt(std::string_view text, size_t around = 0) {
  constexpr size_t kBefore = 20;
  constexpr size_t kLength = 80;
  const auto character_start = [&](size_t offset) {
    while (offset > 0 && offset < text.size() && IsContinuation(text[offset])) --offset;
    return std::min(offset, text.size());
  };
  const size_t begin = character_start(around - std::min(around, kBefore));
  const size_t end = character_start(begin + kLength);
  return fmt::format("{}{}{}", begin > 0 ? "..." : "", DumpJson(text.substr(begin, end - begin)),
                     end < text.size() ? "..." : "");
}

Expectation AboutText(std::function<Fault(const std::string& text)> find_fault) {
  return [find_fault = std::move(find_fault)](const Result& result) -> Fault {
    return result.text ? find_fault(*result.text) : "the model has no tokenizer, so the answer has no text";
  };
}

Expectation Equals(const std::string& expected) {
  return AboutText([expected](const std::string& text) -> Fault {
    if (text == expected) return std::nullopt;
    const size_t same = std::ranges::mismatch(text, expected).in1 - text.begin();
    return fmt::format("expected {}, got {}", Excerpt(expected, same), Excerpt(text, same));
  });
}

Expectation Contains(const std::string& part) {
  return AboutText([part](const std::string& text) -> Fault {
    if (text.find(part) != std::string::npos) return std::nullopt;
    return fmt::format("{} is not in {}", Excerpt(part), Excerpt(text));
  });
}

Expectation NotContains(const std::string& part) {
  return AboutText([part](const std::string& text) -> Fault {
    const size_t found = text.find(part);
    if (found == std::string::npos) return std::nullopt;
    return fmt::format("{} is in {}", Excerpt(part), Excerpt(text, found));
  });
}

Expectation Matches(const std::string& pattern) {
  return AboutText([pattern, regex = Regex(pattern)](const std::string& text) -> Fault {
    if (regex.IsFoundIn(text)) return std::nullopt;
    return fmt::format("{} does not match {}", Excerpt(pattern), Excerpt(text));
  });
}

Expectation FitsSchema(const Json& schema) {
  return AboutText([validator = JsonSchema(schema)](const std::string& text) -> Fault {
    const Fault fault = validator.FindFault(text);
    return fault ? Fault(fmt::format("{} (the answer is {})", *fault, Excerpt(text))) : std::nullopt;
  });
}

Expectation FinishesBy(const std::string& expected) {
  return [expected](const Result& result) -> Fault {
    const std::string_view got = NameOf(result.finish_reason);
    return got == expected ? std::nullopt : Fault(fmt::format("expected {}, got {}", expected, got));
  };
}

// Arguments that are not listed may have any value.
Expectation Calls(const Json& expected) {
  return [expected](const Result& result) -> Fault {
    const Json got = ToolCallsJson(result.tool_calls);
    const auto fits = [](const nlohmann::json& wanted, const nlohmann::json& call) {
      nlohmann::json overwritten = call["arguments"];
      overwritten.update(wanted.value("arguments", nlohmann::json::object()));
      return wanted["name"] == call["name"] && overwritten == call["arguments"];
    };
    if (std::ranges::equal(expected, got, fits, WithoutKeyOrder, WithoutKeyOrder)) return std::nullopt;
    return fmt::format("expected {}, got {}", DumpJson(expected), DumpJson(got));
  };
}

bool IsCall(const Json& call) {
  return call.contains("name") && call["name"].is_string() &&
         (call.size() == 1 || (call.size() == 2 && call.contains("arguments") && call["arguments"].is_object()));
}

std::vector<Expectation> ParseOne(const std::string& key, const Json& value) {
  const auto require = [&](bool holds, std::string_view expected) {
    if (!holds) throw InputError(fmt::format("it is {}; expected {}", AbridgeJson(value), expected));
  };
  if (key == "equals") {
    require(value.is_string(), "a string");
    return {Equals(value)};
  }
  if (key == "contains" || key == "not_contains" || key == "matches") {
    const auto is_text = [](const Json& element) { return element.is_string() && !element.get<std::string>().empty(); };
    // A lone value iterates once.
    require(!value.empty() && !value.is_object() && std::ranges::all_of(value, is_text),
            "a string that is not empty, or a list of them");
    const auto make = key == "contains" ? Contains : key == "matches" ? Matches : NotContains;
    std::vector<Expectation> each;
    for (const Json& text : value) each.push_back(make(text));
    return each;
  }
  if (key == "json_schema") return {FitsSchema(value)};
  if (key == "token_ids") {
    SettingNamed("prompt_token_ids").Check(value, "it");
    return {[tokens = value.get<std::vector<int32_t>>()](const Result& result) {
      return CompareTokens(tokens, result.tokens);
    }};
  }
  if (key == "finish_reason") {
    require(value == "stop" || value == "length" || value == "tool_calls", R"("stop", "length" or "tool_calls")");
    return {FinishesBy(value)};
  }
  if (key == "tool_calls") {
    require(value.is_array() && std::ranges::all_of(value, IsCall),
            "a list of objects, each with a name and perhaps arguments");
    return {Calls(value)};
  }
  throw InputError(
      "there is no such expectation; use equals, contains, not_contains, matches, json_schema, tool_calls, token_ids "
      "or finish_reason");
}

}  // namespace

std::vector<Expectation> ParseExpectations(const Json& expect) {
  if (!expect.is_object()) throw InputError(fmt::format("expect is {}; expected an object", AbridgeJson(expect)));
  std::vector<Expectation> expectations;
  for (const auto& item : expect.items()) {
    try {
      for (Expectation& find_fault : ParseOne(item.key(), item.value())) {
        expectations.emplace_back(
            [key = item.key(), find_fault = std::move(find_fault)](const Result& result) -> Fault {
              try {
                const Fault fault = find_fault(result);
                return fault ? Fault(key + ": " + *fault) : std::nullopt;
              } catch (const InputError& error) {
                return key + ": " + error.what();
              }
            });
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("expect.{}: {}", item.key(), error.what()));
    }
  }
  return expectations;
}

std::optional<std::string> CompareTokens(std::span<const int32_t> expected, std::span<const int32_t> got) {
  const size_t same = std::ranges::mismatch(expected, got).in1 - expected.begin();
  if (same == expected.size() && same == got.size()) return std::nullopt;
  const auto name = [&](std::span<const int32_t> tokens) {
    return same < tokens.size() ? std::to_string(tokens[same]) : "the end";
  };
  return fmt::format("token {} differs: expected {}, got {}", same, name(expected), name(got));
}

}  // namespace rote
