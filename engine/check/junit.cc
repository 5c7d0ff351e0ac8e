#include "engine/check/junit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "model/support/unicode.h"

namespace rote {
namespace {

// XML cannot hold most controls, U+FFFE, U+FFFF or stray bytes even as references, so they are spelled out.
std::string EscapeXml(std::string_view text) {
  std::string escaped;
  size_t valid_end = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i >= valid_end) valid_end = i + ValidUtf8Size(text.substr(i));
    const auto byte = static_cast<uint8_t>(text[i]);
    if (std::string_view("<>&\"\t\n\r").find(text[i]) != std::string_view::npos) {
      escaped += fmt::format("&#{};", byte);
    } else if (i == valid_end || byte < 0x20) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else if (text.substr(i, 3) == "\uFFFE" || text.substr(i, 3) == "\uFFFF") {
      escaped += "\uFFFD";
      i += 2;
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

}  // namespace

std::string JunitXml(std::string_view suite_name, std::span<const Verdict> verdicts) {
  const std::string name = EscapeXml(suite_name);
  const auto failures = std::ranges::count_if(verdicts, [](const Verdict& verdict) { return !verdict.faults.empty(); });
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
  xml += fmt::format("  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"0\">\n", name,
                     verdicts.size(), failures);
  for (const Verdict& verdict : verdicts) {
    xml += fmt::format("    <testcase classname=\"{}\" name=\"{}\">\n", name, EscapeXml(verdict.name));
    if (!verdict.faults.empty()) {
      xml += fmt::format("      <failure message=\"{}\">", EscapeXml(verdict.faults[0]));
      for (const std::string& fault : verdict.faults) xml += EscapeXml(fault) + "\n";
      xml += "</failure>\n";
    }
    xml += fmt::format("      <system-out>{}</system-out>\n", EscapeXml(verdict.answer));
    if (!verdict.near_match.empty()) {
      xml += fmt::format("      <system-err>near match: {}</system-err>\n", EscapeXml(verdict.near_match));
    }
    xml += "    </testcase>\n";
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace rote
