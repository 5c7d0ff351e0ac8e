#include "model/support/json.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>
#include <string>

#include "kernels/error.h"

namespace rote {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The library's own builder is the reference, on a document with every kind of value and on damaged copies of it.
TEST(JsonTest, AgreesWithTheLibrary) {
  const std::string whole = R"({"z":[1,-2,3.0,18446744073709551615,1e30,null,true,false,[],{}],"a":{"b":1,"c":[{"":0}],
                                "b":{"d":"\u00e9\n[{:,\"\\"}},"z":"last","a long key, which is not stored in place":[[2]]})";
  std::mt19937 random(1);
  int valid = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = whole;
    if (trial > 0) text[random() % text.size()] = "abz1-,:[]{}\"\\ "[random() % 14];
    if (Json::accept(text)) {
      EXPECT_EQ(ParseJson(text).dump(), Json::parse(text).dump());
      ++valid;
    } else {
      EXPECT_THAT([&] { ParseJson(text); }, ThrowsMessage<InputError>(HasSubstr("not valid JSON: "))) << text;
    }
  }
  EXPECT_GT(valid, 100);
}

// The library's print of the whole value is the reference. The cut falls in every place of each kind of text.
TEST(JsonTest, AbridgesToTheStartOfTheWholePrint) {
  for (const char* unit : {"a", "\n", "\u00e9", "\U0001F600", "\xff", "\xe2\x82"}) {
    std::string text;
    for (int count = 0; count < 210; ++count, text += unit) {
      const Json keys = {{"k" + text, 1}, {"k" + text + "b", {2.5, nullptr}}, {"k", text}};
      for (const Json& value : {Json(text), Json("a" + text), Json(count, Json::array()), Json(count, 7), keys}) {
        const std::string whole = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
        EXPECT_EQ(AbridgeJson(value), whole.size() <= 100 ? whole : whole.substr(0, 100) + "...");
      }
    }
  }
}

TEST(JsonTest, CountsKeysAndValuesButNotWhatIsInStrings) {
  const std::string text = R"({"a":[1,2],"b":"\",:[{"})";
  EXPECT_EQ(ParseJson(text, {.max_items = 6}).size(), 2);
  EXPECT_THAT([&] { ParseJson(text, {.max_items = 5}); },
              ThrowsMessage<InputError>(HasSubstr("over 5 keys and values")));
}

TEST(JsonTest, OnlyAnOddRunOfBackslashesEscapesAQuote) {
  EXPECT_EQ(ParseJson(R"(["\\\",,,"])", {.max_items = 1}).size(), 1);
  EXPECT_THAT([] { ParseJson(R"(["\\",1,2])", {.max_items = 2}); },
              ThrowsMessage<InputError>(HasSubstr("over 2 keys and values")));
}

TEST(JsonTest, SizeCountsKeysValuesAndTheirText) {
  const JsonSize size = SizeOf(ParseJson(R"({"ab": [1, "é", {}], "c": null})"));
  EXPECT_EQ(size.items, 8);
  EXPECT_EQ(size.text_bytes, 5);
}

// Searching the object for each key would take 2·10^10 steps.
TEST(JsonTest, ReadsAnObjectOfManyKeysInOrder) {
  constexpr int kKeys = 200'000;
  std::string text = "{";
  for (int key = kKeys; key > 0; --key) text += '"' + std::to_string(key) + (key > 1 ? "\":0," : "\":0}");
  const Json object = ParseJson(text);
  EXPECT_EQ(object.size(), kKeys);
  EXPECT_TRUE(DumpJson(object) == text);
}

}  // namespace
}  // namespace rote
