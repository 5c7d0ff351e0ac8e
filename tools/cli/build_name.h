#ifndef ROTE_TOOLS_CLI_BUILD_NAME_H_
#define ROTE_TOOLS_CLI_BUILD_NAME_H_

#include <string>
#include <string_view>

namespace rote {

inline constexpr std::string_view kVersion = "0.1.0";

// The version and the linker's hash of this executable, since tokens are the same only within one build.
std::string BuildName();

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_BUILD_NAME_H_
