#include "model/tokenizer/setting.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <system_error>

#include "model/tokenizer/unicode.h"

namespace rote {
namespace {

std::string Abridge(const Json& value) {
  constexpr size_t kMaxBytes = 80;
  std::string text = DumpJson(value);
  if (text.size() <= kMaxBytes) return text;
  text.resize(kMaxBytes);
  return text.substr(0, FindInvalidUtf8(text)) + "...";
}

}  // namespace

Setting Setting::Parse(std::string_view text) {
  Setting document(std::make_shared<const Json>(ParseJson(text)), "");
  if (!document.is_object()) throw ModelError("expected a JSON object");
  return document;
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

std::vector<Setting> Setting::Items() const {
  if (is_null()) return {};
  if (!value_->is_array()) Refuse("but must be a list");
  std::vector<Setting> items;
  for (const Json& item : *value_) items.push_back(Child(&item, std::to_string(items.size())));
  return items;
}

std::vector<std::pair<std::string, Setting>> Setting::Members() const {
  if (is_null()) return {};
  if (!is_object()) Refuse("but must be an object");
  std::vector<std::pair<std::string, Setting>> members;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Child(&value, Quote(key)));
  }
  return members;
}

bool Setting::is_null() const { return value_ == nullptr || value_->is_null(); }
bool Setting::is_object() const { return !is_null() && value_->is_object(); }

const std::string& Setting::String() const {
  if (is_null() || !value_->is_string()) Refuse("but must be a string");
  return value_->get_ref<const std::string&>();
}

bool Setting::Bool(bool if_null) const {
  if (is_null()) return if_null;
  if (!value_->is_boolean()) Refuse("but must be true or false");
  return value_->get<bool>();
}

int32_t Setting::Id() const {
  if (is_null() || !value_->is_number_unsigned() || value_->get<uint64_t>() > kMaxTokenId) {
    Refuse(fmt::format("but must be a whole number from 0 to {}", kMaxTokenId));
  }
  return value_->get<int32_t>();
}

void Setting::Expect(std::string_view supported) const {
  if (!is_null() && *value_ != ParseJson(supported)) Refuse(fmt::format("but rote supports only {}", supported));
}

void Setting::Refuse(std::string_view reason) const {
  throw ModelError(fmt::format("{} is {}, {}", key_, value_ == nullptr ? "missing" : Abridge(*value_), reason));
}

std::string Quote(std::string_view text) { return Abridge(text); }

bool IsPresent(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::symlink_status(path, error).type() != std::filesystem::file_type::not_found;
}

}  // namespace rote
