#include <sys/stat.h>

#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "model/weights/checkpoint.h"
#include "tests/model/support/scratch_folder.h"

namespace rote {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

std::string FileBytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

std::string OneTensorFile(const std::string& name, const std::string& four_bytes) {
  return FileBytes(R"({")" + name + R"(":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})", four_bytes);
}

std::string MixedFile() {
  return FileBytes(R"({"__metadata__":{"format":"pt"},
      "matrix":{"dtype":"BF16","shape":[2,3],"data_offsets":[5,17]},
      "vector":{"dtype":"F16","shape":[2],"data_offsets":[1,5]},
      "cube":{"dtype":"F32","shape":[1,2,1],"data_offsets":[17,25]},
      "flag":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]}})",
                   "fvvvvmmmmmmmmmmmmcccccccc");
}

std::string Content(const HostMatrix& matrix) { return {reinterpret_cast<const char*>(matrix.data), matrix.bytes()}; }

auto IsMatrix(DType dtype, int rows, int cols) {
  return AllOf(Field(&HostMatrix::dtype, dtype), Field(&HostMatrix::rows, rows), Field(&HostMatrix::cols, cols),
               Field(&HostMatrix::row_step, 1));
}

class SafetensorsTest : public ScratchFolderTest {
 protected:
  [[nodiscard]] std::string OpenRefusal() const {
    return Refusal([&] { Checkpoint::OpenFolder(folder); });
  }

  [[nodiscard]] std::string GetRefusal(const std::string& name, const std::vector<int64_t>& shape) const {
    return Refusal([&] { std::ignore = Checkpoint::OpenFolder(folder)->Get(name, shape); });
  }

  void WriteIndex(const std::string& weight_map) const {
    Write("model.safetensors.index.json", R"({"weight_map":)" + weight_map + "}");
  }
};

TEST_F(SafetensorsTest, ReadsEachTypeAndRankThroughALink) {
  Write("blob", MixedFile());
  std::filesystem::create_symlink("blob", folder / "model.safetensors");
  const auto checkpoint = Checkpoint::OpenFolder(folder);
  EXPECT_THAT(checkpoint->Names(), ElementsAre("cube", "flag", "matrix", "vector"));
  EXPECT_TRUE(checkpoint->Has("cube"));
  EXPECT_FALSE(checkpoint->Has("__metadata__"));
  EXPECT_THAT(checkpoint->Get("matrix", {2, 3}), IsMatrix(DType::kBF16, 2, 3));
  EXPECT_THAT(checkpoint->Get("vector", {2}), IsMatrix(DType::kF16, 1, 2));
  EXPECT_THAT(checkpoint->Get("cube", {1, 2, 1}), IsMatrix(DType::kF32, 1, 2));
  EXPECT_EQ(Content(checkpoint->Get("matrix", {2, 3})), "mmmmmmmmmmmm");
  EXPECT_EQ(Content(checkpoint->Get("vector", {2})), "vvvv");
  EXPECT_EQ(Content(checkpoint->Get("cube", {1, 2, 1})), "cccccccc");
}

TEST_F(SafetensorsTest, NamesATensorThatCannotBeUsed) {
  Write("model.safetensors", MixedFile());
  EXPECT_THAT(GetRefusal("flag", {1}), AllOf(HasSubstr("flag"), HasSubstr("BOOL")));
  EXPECT_THAT(GetRefusal("matrix", {3, 2}), AllOf(HasSubstr("matrix"), HasSubstr("[2,3]"), HasSubstr("[3,2]")));
  EXPECT_THAT(GetRefusal("other", {1}), HasSubstr("no tensor other"));
}

TEST_F(SafetensorsTest, RefusesEveryTruncation) {
  const std::string whole = MixedFile();
  for (size_t size = 0; size < whole.size(); ++size) {
    Write("model.safetensors", whole.substr(0, size));
    EXPECT_THAT(OpenRefusal(), HasSubstr("truncated")) << size;
  }
}

TEST_F(SafetensorsTest, RefusesBadHeaders) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{", "not valid JSON"},
      {"[]", "expected a JSON object"},
      {std::string(100000, '[') + std::string(100000, ']'), "nested over 128"},
      {R"({"a\nb":3})", R"("a\nb" has no valid dtype)"},
      {R"({"a":{"dtype":1,"shape":[1],"data_offsets":[0,4]}})", "dtype"},
      {R"({"a":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "shape"},
      {R"({"a":{"dtype":"F32","shape":[1.0],"data_offsets":[0,4]}})", "shape"},
      {R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[4]}})", "data_offsets"},
      {R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[4,0]}})", "data_offsets"},
      {R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,18446744073709551615]}})", "data_offsets"},
      {R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,9223372036854775807]}})", "truncated"},
      {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "does not fit F32 [2]"},
      {R"({"a":{"dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4]}})", "does not fit"},
      {R"({"a":{"dtype":"F16","shape":[1],"data_offsets":[2,4]}})", "gaps"},
      {R"({"a":{"dtype":"F16","shape":[1],"data_offsets":[0,2]}})", "2 bytes follow"},
      {R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},"b":{"dtype":"F16","shape":[1],"data_offsets":[2,4]}})",
       "overlap"},
  };
  for (const auto& [header, reason] : cases) {
    Write("model.safetensors", FileBytes(header, "1234"));
    EXPECT_THAT(OpenRefusal(), HasSubstr(reason)) << header.substr(0, 100);
  }
}

TEST_F(SafetensorsTest, DamageGivesAnErrorOrTheSameBytes) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = MixedFile();
    bytes[random() % bytes.find("fvvvv")] = "0129-,]}\"e \xff"[random() % 12];
    Write("model.safetensors", bytes);
    std::ignore = Refusal([&] { EXPECT_EQ(Content(Checkpoint::OpenFolder(folder)->Get("vector", {2})), "vvvv"); });
  }
}

TEST_F(SafetensorsTest, SaysWhatAFolderHoldsInsteadOfWeights) {
  EXPECT_THAT(OpenRefusal(), HasSubstr("no weights"));
  Write("pytorch_model.bin", "");
  EXPECT_THAT(OpenRefusal(), HasSubstr("only pytorch_model.bin"));
  Write("model.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n");
  EXPECT_THAT(OpenRefusal(), HasSubstr("git lfs pull"));
  Write("model.safetensors", "<!DOCTYPE html>");
  EXPECT_THAT(OpenRefusal(), HasSubstr("safetensors header"));
  std::filesystem::remove(folder / "model.safetensors");
  ASSERT_EQ(mkfifo((folder / "model.safetensors").c_str(), 0600), 0);
  EXPECT_THAT(OpenRefusal(), HasSubstr("not a regular file"));
}

TEST_F(SafetensorsTest, ReadsShardsThatAgreeWithTheirIndex) {
  WriteIndex(R"({"a":"one","b":"two"})");
  Write("one", OneTensorFile("a", "aaaa"));
  EXPECT_THAT(OpenRefusal(), HasSubstr("two: No such file"));
  Write("two", OneTensorFile("a", "aaaa"));
  EXPECT_THAT(OpenRefusal(), HasSubstr("in both"));
  Write("two", OneTensorFile("c", "cccc"));
  EXPECT_THAT(OpenRefusal(), HasSubstr(R"(lacks tensor "b")"));
  Write("two", OneTensorFile("b", "bbbb"));
  const auto checkpoint = Checkpoint::OpenFolder(folder);
  EXPECT_EQ(Content(checkpoint->Get("a", {1})) + Content(checkpoint->Get("b", {1})), "aaaabbbb");
}

TEST_F(SafetensorsTest, RefusesBadIndexes) {
  Write("one", OneTensorFile("a", "aaaa"));
  const std::vector<std::string> outside = {"../" + folder.filename().string() + "/one", (folder / "one").string(),
                                            "..", "", R"(one\u0000)"};
  for (const std::string& shard : outside) {
    WriteIndex(R"({"a":")" + shard + R"("})");
    EXPECT_THAT(OpenRefusal(), HasSubstr("not a file in the model's folder")) << shard;
  }
  for (const char* weight_map : {"{}", "[]", R"({"a":1})", "{"}) {
    WriteIndex(weight_map);
    EXPECT_THAT(OpenRefusal(), HasSubstr("index.json is damaged")) << weight_map;
  }
}

}  // namespace
}  // namespace rote
