#include "model/tokenizer/bpe_tables.h"

#include <fmt/core.h>

#include <charconv>
#include <map>
#include <system_error>
#include <utility>

#include "kernels/error.h"
#include "model/support/unicode.h"
#include "model/tokenizer/file_limits.h"

namespace rote {
namespace {

class TableScanner {
 public:
  explicit TableScanner(std::string_view json) : json_(json) {}

  // Follows only strings and brackets, which is enough to find the tables.
  BpeTables Scan() && {
    std::string_view section;
    int depth = 0;
    while (offset_ < json_.size()) {
      CheckAtMost(tables_.other_json.size() + offset_ - copied_, kMaxSettingsBytes, "the file", "bytes of settings");
      const char byte = json_[offset_];
      if (byte != '"') {
        if (byte == '{' || byte == '[') ++depth;
        if (byte == '}' || byte == ']') --depth;
        ++offset_;
        continue;
      }
      const std::string_view key = ReadString();
      if (!Take(':')) continue;
      if (depth == 1) section = key;
      if (depth != 2 || section != "model") continue;
      if (key == "vocab" && Take('{')) ReadTable('}', kMaxTokens, "model.vocab", &TableScanner::ReadToken);
      if (key == "merges" && Take('[')) {
        tables_.has_merges = true;
        ReadTable(']', kMaxMerges, "model.merges", &TableScanner::ReadMerge);
      }
    }
    tables_.other_json += json_.substr(copied_);
    return std::move(tables_);
  }

 private:
  [[noreturn]] void Fail(std::string_view expected) const {
    throw ModelError(fmt::format("expected {} at byte {} of {}", expected, offset_, json_.size()));
  }

  void SkipSpace() {
    const auto is_space = [](char byte) { return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t'; };
    while (offset_ < json_.size() && is_space(json_[offset_])) ++offset_;
  }

  bool Take(char byte) {
    SkipSpace();
    if (offset_ == json_.size() || json_[offset_] != byte) return false;
    ++offset_;
    return true;
  }

  void Expect(char byte) {
    if (!Take(byte)) Fail(fmt::format("'{}'", byte));
  }

  char32_t ReadUtf16Unit() {
    const std::string_view escape = json_.substr(offset_, 6);
    uint16_t unit = 0;
    if (escape.size() != 6 || !escape.starts_with("\\u") ||
        std::from_chars(escape.begin() + 2, escape.end(), unit, 16).ptr != escape.end()) {
      Fail("a JSON escape");
    }
    offset_ += escape.size();
    return unit;
  }

  char32_t ReadEscape() {
    constexpr std::string_view kNames = "\"\\/bfnrt";
    constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
    if (const size_t index = kNames.find(json_.substr(offset_ + 1, 1)); index < kNames.size()) {
      offset_ += 2;
      return kMeanings[index];
    }
    const char32_t unit = ReadUtf16Unit();
    if (unit < 0xD800 || unit > 0xDFFF) return unit;
    const char32_t low = ReadUtf16Unit();
    if (unit > 0xDBFF || low < 0xDC00 || low > 0xDFFF) Fail("a surrogate pair");
    return 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
  }

  std::string_view ReadString() {
    Expect('"');
    std::string* unescaped = nullptr;
    while (true) {
      const size_t begin = offset_;
      const auto is_plain = [](uint8_t byte) { return byte != '"' && byte != '\\' && byte >= ' '; };
      while (offset_ < json_.size() && is_plain(json_[offset_])) ++offset_;
      const std::string_view plain = json_.substr(begin, offset_ - begin);
      if (offset_ < json_.size() && json_[offset_] == '"') {
        ++offset_;
        return unescaped == nullptr ? plain : unescaped->append(plain);
      }
      if (offset_ + 1 >= json_.size() || json_[offset_] != '\\') Fail("the end of a string");
      if (unescaped == nullptr) unescaped = &tables_.unescaped.emplace_back();
      AppendUtf8(ReadEscape(), unescaped->append(plain));
    }
  }

  void ReadToken() {
    const std::string_view token = ReadString();
    CheckAtMost(token.size(), kMaxTokenBytes, "a token", "bytes");
    if (!IsUtf8(token)) Fail("a token in UTF-8");
    Expect(':');
    SkipSpace();
    uint32_t id = 0;
    const auto [end, error] = std::from_chars(json_.begin() + offset_, json_.end(), id);
    if (error != std::errc() || id >= kMaxTokens) Fail(fmt::format("a token id from 0 to {}", kMaxTokens - 1));
    if (id >= tables_.tokens.size()) tables_.tokens.resize(id + 1);
    if (!tables_.tokens[id].empty()) Fail("an id that no other token has");
    tables_.tokens[id] = token;
    offset_ = end - json_.begin();
  }

  void ReadMerge() {
    if (Take('[')) {
      const std::string_view left = ReadString();
      Expect(',');
      tables_.merges.emplace_back(left, ReadString());
      Expect(']');
      return;
    }
    const std::string_view rule = ReadString();
    if (rule.starts_with("#version")) return;  // The heading of a merges.txt.
    const size_t space = rule.find(' ');
    if (space == std::string_view::npos || space != rule.rfind(' ')) Fail("a merge of two tokens");
    tables_.merges.emplace_back(rule.substr(0, space), rule.substr(space + 1));
  }

  // Starts just after the opening bracket.
  void ReadTable(char close, size_t limit, std::string_view name, void (TableScanner::*read_entry)()) {
    tables_.other_json.append(json_.substr(copied_, offset_ - 1 - copied_)).append("null");
    size_t& entries = entries_[name];
    if (!Take(close)) {
      do {
        CheckAtMost(++entries, limit, name, "entries");
        (this->*read_entry)();
      } while (Take(','));
      Expect(close);
    }
    copied_ = offset_;
  }

  std::string_view json_;
  size_t offset_ = 0;
  size_t copied_ = 0;                           // What precedes it is in `other_json`, or was a table.
  std::map<std::string_view, size_t> entries_;  // By table, which a file may give more than once.
  BpeTables tables_;
};

}  // namespace

BpeTables BpeTables::Extract(std::string_view json) { return TableScanner(json).Scan(); }

}  // namespace rote
