#include "model/tokenizer/setting.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <system_error>

#include "model/tokenizer/file_limits.h"

namespace rote {

Setting Setting::Parse(std::string_view text) {
  CheckAtMost(text.size(), kMaxSettingsBytes, "the file", "bytes of settings");
  return {std::make_shared<const Json>(ParseModelJsonObject(text)), ""};
}

Setting Setting::Child(const Json* value, std::string_view key) const {
  return {{value_, value}, key_.empty() ? std::string(key) : key_ + "." + std::string(key)};
}

Setting Setting::operator[](std::string_view key) const {
  if (is_null()) return Child(nullptr, key);
  if (!is_object()) Refuse("but must be an object");
  const auto found = value_->find(key);
  return Child(found == value_->end() ? nullptr : &*found, key);
}

std::vector<Setting> Setting::Items(size_t limit) const {
  if (is_null()) return {};
  if (!value_->is_array()) Refuse("but must be a list");
  CheckAtMost(value_->size(), limit, key_, "items");
  std::vector<Setting> items;
  for (const Json& item : *value_) items.push_back(Child(&item, std::to_string(items.size())));
  return items;
}

std::vector<std::pair<std::string, Setting>> Setting::Members() const {
  if (is_null()) return {};
  if (!is_object()) Refuse("but must be an object");
  CheckAtMost(value_->size(), kMaxItems, key_.empty() ? "the file" : key_, "keys");
  std::vector<std::pair<std::string, Setting>> members;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Child(&value, Quote(key)));
  }
  return members;
}

bool Setting::is_null() const { return value_ == nullptr || value_->is_null(); }
bool Setting::is_object() const { return !is_null() && value_->is_object(); }
bool Setting::is_string() const { return !is_null() && value_->is_string(); }
bool Setting::is_bool() const { return !is_null() && value_->is_boolean(); }

const std::string& Setting::String() const {
  if (!is_string()) Refuse("but must be a string");
  return value_->get_ref<const std::string&>();
}

const std::string& Setting::Token() const { return (is_object() ? (*this)["content"] : *this).String(); }

bool Setting::Bool(bool if_null) const {
  if (is_null()) return if_null;
  if (!is_bool()) Refuse("but must be true or false");
  return value_->get<bool>();
}

int32_t Setting::Id() const {
  if (is_null() || !value_->is_number_unsigned() || value_->get<uint64_t>() >= kMaxTokens) {
    Refuse(fmt::format("but must be a whole number from 0 to {}", kMaxTokens - 1));
  }
  return value_->get<int32_t>();
}

void Setting::Expect(std::string_view supported) const {
  if (!is_null() && *value_ != ParseJson(supported)) Refuse(fmt::format("but rote supports only {}", supported));
}

void Setting::Refuse(std::string_view reason) const {
  throw ModelError(fmt::format("{} is {}, {}", key_, value_ == nullptr ? "missing" : AbridgeJson(*value_), reason));
}

std::string Quote(std::string_view text) { return AbridgeJson(text); }

bool IsPresent(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::symlink_status(path, error).type() != std::filesystem::file_type::not_found;
}

void ReadSettingsIfPresent(const std::filesystem::path& path, const std::function<void(const Setting&)>& read) {
  if (!IsPresent(path)) return;
  const std::string text = ReadWholeFile(path);
  NamingFile(path, [&] { read(Setting::Parse(text)); });
}

}  // namespace rote
