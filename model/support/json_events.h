#ifndef ROTE_MODEL_SUPPORT_JSON_EVENTS_H_
#define ROTE_MODEL_SUPPORT_JSON_EVENTS_H_

#include <fmt/core.h>

// RapidJSON's stack compares null plus a size with its end before the first allocation.
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#endif
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#ifdef __clang__
#pragma clang attribute pop
#endif

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/support/json.h"
#include "model/support/unicode.h"

// The one reader of JSON text. It is RapidJSON's, which unlike nlohmann's takes NaN and shows numbers as typed.
namespace rote {

inline constexpr unsigned kJsonReaderFlags =
    rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag | rapidjson::kParseStopWhenDoneFlag;

inline const char* DescribeJsonFault(rapidjson::ParseErrorCode code) {
  if (code != rapidjson::kParseErrorStringEscapeInvalid) return rapidjson::GetParseError_En(code);
  return "A string is not closed on its line, or has a bare tab or a wrong escape.";  // It has one code for them all.
}

// For each key, where it first appears.
std::vector<size_t> FirstPlaces(std::span<const std::string> keys);

// Moves each member into add(key, value). As in Python, a repeated key keeps its first place and its last value.
template <typename Value, typename Add>
void MoveMembers(std::vector<std::string>& keys, std::vector<Value>& values, const Add& add) {
  const std::vector<size_t> first_places = FirstPlaces(keys);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (first_places[i] != i) values[first_places[i]] = std::move(values[i]);
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    if (first_places[i] == i) add(std::move(keys[i]), std::move(values[i]));
  }
}

// Holds text to the rules, and gives a sink its parts in order: Open(bracket), Key(text), String(text), Literal(text)
// for a number, true, false or null, and Close(bracket). Faults throw InputError.
template <typename Sink>
class JsonEvents : public rapidjson::BaseReaderHandler<> {
 public:
  JsonEvents(std::string_view text, const JsonRules& rules, Sink& sink)
      : text_(text), stream_(text.data(), text.size()), rules_(&rules), sink_(&sink) {}

  void Read() {
    if (text_.starts_with(kByteOrderMark)) stream_.src_ += kByteOrderMark.size();
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<kJsonReaderFlags>(stream_, *this);
    if (result.IsError()) Fail(DescribeJsonFault(result.Code()), result.Offset());
    const size_t rest = text_.find_first_not_of(" \t\r\n", stream_.Tell());
    if (rest != std::string_view::npos) Fail("Other text follows the value.", rest);
  }

  // RapidJSON calls the rest.
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): its handlers are meant to.
  bool Null() { return Literal("null"); }
  bool Bool(bool value) { return Literal(value ? "true" : "false"); }

  bool RawNumber(const char* start, rapidjson::SizeType size, bool /*copy*/) {
    const std::string_view text(start, size);
    const bool is_pythons = text == "NaN" || text == "Infinity" || text == "-Infinity";
    if (text.find_first_of("NI") != std::string_view::npos && !(is_pythons && rules_->non_finite)) {
      Fail("Expected a finite number.", stream_.Tell() - size);
    }
    return Literal(text);
  }

  bool String(const char* start, rapidjson::SizeType size, bool /*copy*/) {
    sink_->String(CheckedText({start, size}));
    return true;
  }

  bool Key(const char* start, rapidjson::SizeType size, bool /*copy*/) {
    sink_->Key(CheckedText({start, size}));
    return true;
  }

  bool StartObject() { return Open('{'); }
  bool StartArray() { return Open('['); }
  bool EndObject(rapidjson::SizeType count) { return Close('}', count); }
  bool EndArray(rapidjson::SizeType count) { return Close(']', count); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  [[noreturn]] void Fail(std::string_view reason, size_t offset) const {
    const std::string_view before = text_.substr(0, offset);
    const auto line = std::ranges::count(before, '\n') + 1;
    throw InputError(fmt::format("not valid JSON: {}byte {}: {}", line > 1 ? fmt::format("line {}, ", line) : "",
                                 offset - before.rfind('\n'), reason));
  }

  // Copying and printing a value recurse, and an item of three bytes can take a hundred in memory.
  void CountItem() {
    if (depth_ > 0 && ++items_ > rules_->max_items) {
      throw InputError(fmt::format("{} has over {} keys and values", rules_->subject, rules_->max_items));
    }
  }

  std::string_view CheckedText(std::string_view text) {
    CountItem();
    if (!IsUtf8(text)) Fail("The string that ends here is not UTF-8.", stream_.Tell() - 1);
    return text;
  }

  bool Literal(std::string_view text) {
    CountItem();
    sink_->Literal(text);
    return true;
  }

  bool Open(char bracket) {
    CountItem();
    if (++depth_ > rules_->max_depth) {
      throw InputError(fmt::format("{} is nested over {} levels deep", rules_->subject, rules_->max_depth));
    }
    sink_->Open(bracket);
    return true;
  }

  bool Close(char bracket, size_t count) {
    if (count == 0) CountItem();  // An empty one takes memory too.
    --depth_;
    sink_->Close(bracket);
    return true;
  }

  std::string_view text_;
  rapidjson::MemoryStream stream_;
  const JsonRules* rules_;
  Sink* sink_;
  int depth_ = 0;
  size_t items_ = 0;
};

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_JSON_EVENTS_H_
