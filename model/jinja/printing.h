#ifndef ROTE_MODEL_JINJA_PRINTING_H_
#define ROTE_MODEL_JINJA_PRINTING_H_

#include <optional>
#include <string>

#include "model/jinja/value.h"

// Values as text. Characters keep their marks, and an escape has the mark of the character that it stands for.
namespace rote::jinja {

// Python's str().
Text ToText(const Value& value);
void AppendText(Text& out, const Value& value);
Text Join(const Values& items, TextView separator);
std::string FixedPoint(double number, int64_t places);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};
Text ToJson(const Value& value, const JsonStyle& style);

Value EscapeHtml(const Value& value);

// Python's `format % arguments` and `format.format(...)`.
Text FormatWithPercent(TextView format, const Value& arguments);
Text FormatWithBraces(TextView format, Call& call);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_PRINTING_H_
