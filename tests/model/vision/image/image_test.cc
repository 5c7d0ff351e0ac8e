#include "model/vision/image/image.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <string>

#include "kernels/error.h"
#include "model/support/digest.h"
#include "model/vision/image/resize.h"
#include "model/vision/image/source.h"
#include "tests/model/support/scratch_folder.h"

namespace rote {
namespace {

using std::string_literals::operator""s;
using testing::HasSubstr;

std::string Load(const std::string& name) { return ReadImageSource(name, {"tests/data/images"}).bytes; }
Image Decode(const std::string& name) { return DecodeImage(Load(name), name); }

std::string Digest(const Image& image) {
  return HexDigest(HashFunction::kSha256, {std::string(image.rgb.begin(), image.rgb.end())});
}

// The message of the error that `action` throws, which must be one line with the right code.
std::string ImageRefusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    EXPECT_EQ(error.code(), "invalid_image");
    EXPECT_THAT(error.what(), testing::Not(HasSubstr("\n")));
    return error.what();
  }
  return "(accepted)";
}

std::string DecodeRefusal(const std::string& bytes) {
  return ImageRefusal([&] { DecodeImage(bytes, "photo"); });
}

class DecodeTest : public testing::Test {
 protected:
  void SetUp() override { testing::internal::CaptureStderr(); }
  void TearDown() override { EXPECT_EQ(testing::internal::GetCapturedStderr(), ""); }
};

TEST_F(DecodeTest, MatchesPillow) {
  std::ifstream cases("tests/data/images/decoded.txt");
  std::string name;
  std::string digest;
  for (int width = 0, height = 0; cases >> name >> width >> height >> digest;) {
    const Image image = Decode(name);
    EXPECT_EQ(image.width, width) << name;
    EXPECT_EQ(image.height, height) << name;
    EXPECT_EQ(Digest(image), digest) << name;
  }
  EXPECT_TRUE(cases.eof() && !name.empty());
}

TEST_F(DecodeTest, EveryOrientationComesOutUpright) {
  const Image upright = Decode("lossless.webp");
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const std::string stem = "orientation" + std::to_string(orientation);
    EXPECT_EQ(Decode(stem + ".png").rgb, upright.rgb) << stem;
    EXPECT_EQ(Decode(stem + ".webp").rgb, upright.rgb) << stem;
    EXPECT_EQ(Decode(stem + ".jpg").width, upright.width) << stem;
  }
}

TEST_F(DecodeTest, TransparentPixelsAreWhiteWhateverTheyHide) {
  const Image on_white = Decode("text_on_white.png");
  EXPECT_LT(std::ranges::min(on_white.rgb), 64);
  EXPECT_EQ(Decode("text_on_clear.png").rgb, on_white.rgb);
  EXPECT_EQ(Decode("text_on_hidden.png").rgb, on_white.rgb);
}

TEST_F(DecodeTest, RefusesByName) {
  const std::map<std::string, std::string> reasons = {
      {"", "it is empty"},
      {"<html>Not found</html>", "it is not a JPEG, PNG or WebP file"},
      {Load("bad_format.gif"), "its format is GIF;"},
      {Load("bad_format.tiff"), "its format is TIFF;"},
      {Load("bad_format.bmp"), "its format is BMP;"},
      {"\0\0\0\030ftypheic"s, "its format is HEIC;"},
      {"\0\0\0\034ftypavif"s, "its format is AVIF;"},
      {"%PDF-1.7", "its format is PDF;"},
      {"<?xml version='1.0'?>\n<svg/>", "its format is SVG;"},
      {Load("bad_scans.jpg"), "it has over 100 progressive scans"},
      {Load("bad_short.jpg"), "the JPEG data is damaged"},
      {Load("bad_short.png"), "the PNG data is damaged"},
      {Load("bad_checksum.png"), "the PNG data is damaged"},
      {Load("bad_pixels.webp"), "the WebP data is damaged"},
      {Load("bad_size.jpg"), "it is 10001x10001, and the limits are 100 megapixels"},
      {Load("bad_size.png"), "it is 10001x10001"},
      {Load("bad_size.webp"), "it is 10001x10001"},
      {Load("bad_side.png"), "it is 2147483647x1"},
  };
  for (const auto& [bytes, reason] : reasons) EXPECT_THAT(DecodeRefusal(bytes), HasSubstr("image photo: " + reason));
}

constexpr auto kDamageable = {"orientation6.jpg", "progressive.jpg",  "cmyk.jpg",         "exif_last.png",
                              "animated.webp",    "lossy_alpha.webp", "orientation6.webp"};

TEST_F(DecodeTest, RefusesFilesCutAnywhere) {
  for (const char* name : kDamageable) {
    const std::string bytes = Load(name);
    for (size_t size = 0; size < bytes.size(); ++size) {
      ASSERT_THAT(DecodeRefusal(bytes.substr(0, size)), HasSubstr("photo")) << name << " cut to " << size;
    }
  }
}

TEST_F(DecodeTest, AChangedByteGivesAWholeImageOrARefusal) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const char* name : kDamageable) {
    for (int trial = 0; trial < 100; ++trial) {
      std::string bytes = Load(name);
      bytes[random() % bytes.size()] = static_cast<char>(random());
      ImageRefusal([&] {
        const Image image = DecodeImage(bytes, name);
        EXPECT_EQ(image.rgb.size(), size_t{3} * image.width * image.height);
      });
    }
  }
}

TEST(ResizeTest, MatchesPillow) {
  const std::map<std::string, Resample> filters = {
      {"BILINEAR", Resample::kBilinear}, {"BICUBIC", Resample::kBicubic}, {"LANCZOS", Resample::kLanczos}};
  const std::string noise = Load("noise.rgb");
  std::ifstream cases("tests/data/images/resized.txt");
  Image image;
  std::string filter;
  std::string digest;
  for (int width = 0, height = 0; cases >> image.width >> image.height >> width >> height >> filter >> digest;) {
    image.rgb.assign(noise.begin(), noise.begin() + image.width * image.height * 3);
    const Image resized = Resize(image, width, height, filters.at(filter));
    EXPECT_EQ(resized.width, width);
    EXPECT_EQ(resized.height, height);
    EXPECT_EQ(Digest(resized), digest) << image.width << "x" << image.height << " to " << width << "x" << height << " "
                                       << filter;
  }
  EXPECT_TRUE(cases.eof() && !filter.empty());
}

class SourceTest : public ScratchFolderTest {
 protected:
  [[nodiscard]] std::string SourceRefusal(const std::string& source) const {
    return ImageRefusal([&] { ReadImageSource(source, {folder}); });
  }
};

TEST_F(SourceTest, ReadsRelativeAndAbsolutePaths) {
  Write("12:30.png", "a\0b"s);
  const ImageFile file = ReadImageSource("12:30.png", {folder});
  EXPECT_EQ(file.name, folder / "12:30.png");
  EXPECT_EQ(file.bytes, "a\0b"s);
  EXPECT_EQ(ReadImageSource(file.name, {"elsewhere"}).bytes, file.bytes);
}

TEST_F(SourceTest, ReadsDataUrls) {
  const std::map<std::string, std::string> cases = {
      {"data:image/png;base64,Zm9vYmFy", "foobar"}, {"data:;base64,Zm9vYmE=", "fooba"},
      {"DATA:image/png;BASE64,Zm9vYg", "foob"},     {"data:image/png;name=a;base64,Zm9v\r\nYg==\n", "foob"},
      {"data:;base64,+/8A", "\xfb\xff\0"s},         {"data:;base64,", ""},
  };
  for (const auto& [url, bytes] : cases) EXPECT_EQ(ReadImageSource(url, {folder}).bytes, bytes) << url;
  EXPECT_LT(ReadImageSource("data:image/png;base64," + std::string(4000, 'A'), {folder}).name.size(), 50);
}

TEST_F(SourceTest, RefusesBadUrls) {
  EXPECT_THAT(SourceRefusal("https://images.invalid/a.png"), HasSubstr("a.png: rote never fetches a URL"));
  EXPECT_THAT(SourceRefusal("file://" + folder.string()), HasSubstr("never fetches"));
  EXPECT_THAT(SourceRefusal("data:image/png,abcd"), HasSubstr("must have the form"));
  EXPECT_THAT(SourceRefusal("data:image/png;base64"), HasSubstr("must have the form"));
  EXPECT_THAT(SourceRefusal("data:;base64,Zm*v"), HasSubstr("character 16 "));
  EXPECT_THAT(SourceRefusal("data:;base64,Zg==Zg=="), HasSubstr("not base64"));
  EXPECT_THAT(SourceRefusal("data:;base64,Zm9vY"), HasSubstr("cut short"));
  EXPECT_THAT(SourceRefusal("data:;base64," + std::string((256 << 20) / 3 * 4 + 3, 'A')), HasSubstr("limit is 256"));
}

TEST_F(SourceTest, RefusesAllButRegularFilesOfFairSize) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  Write("large", "");
  std::filesystem::resize_file(folder / "large", (256 << 20) + 1);
  EXPECT_THAT(SourceRefusal("large"), HasSubstr("large: it has 268435457 bytes; the limit is 256"));
  EXPECT_THAT(SourceRefusal("large\0.png"s), HasSubstr("NUL"));
  EXPECT_THAT(SourceRefusal("no\nfile"), HasSubstr("no?file: No such file"));
  EXPECT_THAT(SourceRefusal(""), HasSubstr("give a file's path"));
  for (const char* source : {"pipe", ".", "/dev/null"}) {
    EXPECT_THAT(SourceRefusal(source), HasSubstr("not a regular file"));
  }
}

}  // namespace
}  // namespace rote
