#include "engine/constraint/string_formats.h"

#include <fmt/core.h>

#include <map>
#include <string>

namespace rote {
namespace {

std::map<std::string_view, std::string> Formats() {
  // Days that exist, from the year 1.
  const std::string fourths = "(0[48]|[2468][048]|[13579][26])";
  const std::string date = R"(((000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d{3})-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8]))"
                           R"(|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
                           fourths + "|" + fourths + "00)-02-29)";
  // RFC 3339, without the leap second, which most parsers refuse.
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  const std::string hours = R"(T(\d{1,5}H(\d{1,5}M(\d{1,5}S)?)?|\d{1,5}M(\d{1,5}S)?|\d{1,5}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,5}D)?)?|\d{1,4}M(\d{1,5}D)?|\d{1,5}D))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,38}[A-Za-z0-9])?";
  const std::string plain = R"(([\w.~!$&'()*+,;=-]|%[0-9A-Fa-f]{2}))";
  const std::string path = "(" + plain + "|[:@/])*";
  const std::string query = "(" + plain + "|[:@/?])*";
  const std::string authority = "((" + plain + "|:)*@)?" + plain + R"(*(:\d{1,5})?)";
  const auto hex = [](int count) { return fmt::format("[0-9A-Fa-f]{{{}}}", count); };
  return {{"date", date},
          {"date-time", date + "T" + time},
          {"duration", R"(P(\d{1,4}W|)" + days + "(" + hours + ")?|" + hours + ")"},
          {"email", R"([\w%'+-]{1,32}(\.[\w%'+-]{1,15}){0,2}@()" + label + R"(\.){1,4}[A-Za-z]{2,18})"},
          {"ipv4", byte + R"((\.)" + byte + "){3}"},
          {"time", time},
          {"uri", "[A-Za-z][A-Za-z0-9+.-]{0,31}:(//" + authority + "(/" + path + ")?|/?(" + plain + "|[:@])" + path +
                      R"()(\?)" + query + ")?(#" + query + ")?"},
          {"uuid", hex(8) + "(-" + hex(4) + "){3}-" + hex(12)},
          {"uuid4", hex(8) + "-" + hex(4) + "-4" + hex(3) + "-[89ABab]" + hex(3) + "-" + hex(12)}};
}

}  // namespace

std::string_view PatternOfFormat(std::string_view format) {
  static const std::map<std::string_view, std::string> kFormats = Formats();
  const auto found = kFormats.find(format);
  return found != kFormats.end() ? found->second : std::string_view();
}

}  // namespace rote
