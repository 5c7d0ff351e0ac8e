#ifndef ROTE_TESTS_MODEL_SUPPORT_SCRATCH_FOLDER_H_
#define ROTE_TESTS_MODEL_SUPPORT_SCRATCH_FOLDER_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>

#include "kernels/error.h"

namespace rote {

// Gives each test an empty folder to write a model in.
class ScratchFolderTest : public testing::Test {
 protected:
  ScratchFolderTest() {
    std::filesystem::remove_all(folder);
    std::filesystem::create_directories(folder);
  }

  void Write(std::string_view name, std::string_view bytes) const {
    std::ofstream(folder / name, std::ios::binary) << bytes;
  }

  // The message of the ModelError that `action` throws, which must be one line that names the folder.
  [[nodiscard]] std::string Refusal(const std::function<void()>& action) const {
    try {
      action();
    } catch (const ModelError& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(folder.string()));
      EXPECT_THAT(error.what(), testing::Not(testing::HasSubstr("\n")));
      return error.what();
    }
    return "(accepted)";
  }

  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name();
};

}  // namespace rote

#endif  // ROTE_TESTS_MODEL_SUPPORT_SCRATCH_FOLDER_H_
