#ifndef ROTE_ENGINE_CHECK_VERDICT_H_
#define ROTE_ENGINE_CHECK_VERDICT_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rote {

struct Verdict {
  std::string name;
  std::vector<std::string> faults;  // The case passes if there are none.
  std::string near_match;           // How the recorded tokens differ, if they are within the tolerance.
  std::string answer;
};

// Well-formed whatever bytes the strings hold.
std::string JunitXml(std::string_view suite_name, std::span<const Verdict> verdicts);

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_VERDICT_H_
