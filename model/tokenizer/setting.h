#ifndef ROTE_MODEL_TOKENIZER_SETTING_H_
#define ROTE_MODEL_TOKENIZER_SETTING_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/formats/json.h"

namespace rote {

// Bounds the tables that ids index.
inline constexpr int32_t kMaxTokenId = (1 << 22) - 1;

// A value in a tokenizer's JSON files. Reading it as the wrong type throws ModelError that names its key.
class Setting {
 public:
  static Setting Parse(std::string_view text);

  // Missing keys are null, as are the keys of null. Null has no items or members.
  Setting operator[](std::string_view key) const;
  [[nodiscard]] std::vector<Setting> Items() const;
  [[nodiscard]] std::vector<std::pair<std::string, Setting>> Members() const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_object() const;
  [[nodiscard]] const std::string& String() const;
  [[nodiscard]] bool Bool(bool if_null) const;
  [[nodiscard]] int32_t Id() const;

  // Refuses any value but null and this one, which is written as JSON.
  void Expect(std::string_view supported) const;
  [[noreturn]] void Refuse(std::string_view reason = "which rote does not support") const;

 private:
  Setting(std::shared_ptr<const Json> value, std::string key) : value_(std::move(value)), key_(std::move(key)) {}
  [[nodiscard]] Setting Child(const Json* value, std::string_view key) const;

  std::shared_ptr<const Json> value_;  // Shares the document. Empty if the key is missing.
  std::string key_;
};

// Text from a file, on one short line.
std::string Quote(std::string_view text);

// True for a broken link too, so that reading it reports the fault.
bool IsPresent(const std::filesystem::path& path);

// Calls `read` with the file's bytes, and puts the file's name before any error.
template <typename Read>
auto ReadNamingFile(const std::filesystem::path& path, Read read) {
  std::string bytes = ReadModelFile(path);
  try {
    return read(bytes);
  } catch (const Error& error) {
    throw ModelError(path.string() + ": " + error.what());
  }
}

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_SETTING_H_
