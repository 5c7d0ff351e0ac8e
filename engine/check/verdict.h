#ifndef ROTE_ENGINE_CHECK_VERDICT_H_
#define ROTE_ENGINE_CHECK_VERDICT_H_

#include <string>
#include <vector>

namespace rote {

struct Verdict {
  std::string name;
  std::vector<std::string> faults;  // The case passes if there are none.
  std::string near_match;           // How the recorded tokens differ, if they are within the tolerance.
  std::string answer;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_VERDICT_H_
