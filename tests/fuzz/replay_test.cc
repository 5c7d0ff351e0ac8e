// Runs one fuzz target on its committed inputs: the seeds, and those that once failed.

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "tests/fuzz/fuzzer.h"

namespace rote::fuzz {
namespace {

TEST(ReplayTest, SeedsAreAcceptedAndNoInputIsAFault) {
  const char* folder = std::getenv("ROTE_FUZZ_INPUTS");
  ASSERT_NE(folder, nullptr);
  int seeds = 0;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    std::cerr << path << '\n';  // A fault may end the process.
    std::ifstream file(path, std::ios::binary);
    const bool accepted = Accepts(std::string(std::istreambuf_iterator<char>(file), {}));
    // A seed that is refused leads the fuzzer nowhere.
    if (!path.filename().string().starts_with("seed")) continue;
    EXPECT_TRUE(accepted) << path;
    ++seeds;
  }
  EXPECT_GT(seeds, 0);
}

}  // namespace
}  // namespace rote::fuzz
