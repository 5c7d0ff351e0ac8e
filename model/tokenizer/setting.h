#ifndef ROTE_MODEL_TOKENIZER_SETTING_H_
#define ROTE_MODEL_TOKENIZER_SETTING_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/support/json.h"

namespace rote {

// A value in a tokenizer's JSON files. Reading it as the wrong type throws ModelError that names its key.
class Setting {
 public:
  static Setting Parse(std::string_view text);

  // Missing keys are null, as are the keys of null. Null has no items or members.
  Setting operator[](std::string_view key) const;
  [[nodiscard]] std::vector<Setting> Items(size_t limit = kMaxItems) const;
  [[nodiscard]] std::vector<std::pair<std::string, Setting>> Members() const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_object() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_bool() const;
  [[nodiscard]] const std::string& String() const;
  // A token's text, given as a string or as an object with `content`.
  [[nodiscard]] const std::string& Token() const;
  [[nodiscard]] bool Bool(bool if_null) const;
  [[nodiscard]] int32_t Id() const;

  // Refuses any value but null and this one, which is written as JSON.
  void Expect(std::string_view supported) const;
  [[noreturn]] void Refuse(std::string_view reason = "which rote does not support") const;

 private:
  static constexpr size_t kMaxItems = size_t{1} << 17;

  Setting(std::shared_ptr<const Json> value, std::string key) : value_(std::move(value)), key_(std::move(key)) {}
  [[nodiscard]] Setting Child(const Json* value, std::string_view key) const;

  std::shared_ptr<const Json> value_;  // Shares the document. Empty if the key is missing.
  std::string key_;
};

// Text from a file, on one short line.
std::string Quote(std::string_view text);

// True for a broken link too, so that reading it reports the fault.
bool IsPresent(const std::filesystem::path& path);

// Calls `read`, and puts the file's name before any error.
template <typename Read>
auto NamingFile(const std::filesystem::path& path, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    throw ModelError(path.string() + ": " + error.what());
  }
}

void ReadSettingsIfPresent(const std::filesystem::path& path, const std::function<void(const Setting&)>& read);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_SETTING_H_
