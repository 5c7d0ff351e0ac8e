#include <gmock/gmock.h>

#include <cstring>
#include <filesystem>
#include <vector>

#include "kernels/quant/quantised.h"
#include "model/weights/checkpoint.h"

namespace rote {
namespace {

// tools/reference/quantised_folder_cases.py makes the folders.
TEST(QuantisedMatrixTest, EachFormatGivesExactlyItsValues) {
  constexpr int kRows = 16;
  constexpr int kCols = 256;
  int formats = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/data/quantised")) {
    if (!entry.is_directory()) continue;
    SCOPED_TRACE(entry.path());
    const auto checkpoint = Checkpoint::OpenFolder(entry.path());
    EXPECT_THAT(checkpoint->Names(), testing::ElementsAre("matrix.weight", "values"));
    const HostMatrix matrix = checkpoint->Get("matrix.weight", {kRows, kCols});
    const HostMatrix values = checkpoint->Get("values", {kRows, kCols});
    for (int row = 0; row < kRows; ++row) {
      std::vector<float> decoded(kCols);
      std::vector<float> expected(kCols);
      DecodeRow(matrix, row, decoded.data(), DType::kF32);
      std::memcpy(expected.data(), values.row(row), values.row_bytes());
      ASSERT_EQ(decoded, expected) << "row " << row;
    }
    ++formats;
  }
  EXPECT_EQ(formats, 17);
}

}  // namespace
}  // namespace rote
