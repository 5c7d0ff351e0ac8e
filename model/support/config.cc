#include "model/support/config.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "kernels/error.h"

namespace rote {
namespace {

constexpr size_t kMaxConfigBytes = size_t{4} << 20;  // Published ones have a few thousand.

template <typename T>
bool IsWithin(const Json& value, Bounds<T> bounds) {
  return value.is_number() && bounds.min <= value.get<double>() && value.get<double>() <= bounds.max;
}

// Writers in other languages turn 4096 into 4096.0.
bool IsWhole(const Json& value, Bounds<int> bounds) {
  return IsWithin(value, bounds) && value.get<double>() == value.get<int>();
}

}  // namespace

Config::Config(const std::filesystem::path& path) : Config(ReadModelJsonObject(path, kMaxConfigBytes), path.string()) {}

Config::Config(Json object, const std::string& name)
    : file_(std::make_shared<Json>(std::move(object))), object_(file_.get()), prefix_(name + ": ") {}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr) return keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

bool Config::IsNull(std::string_view key) const {
  return object_ != nullptr && object_->contains(std::string(key)) && !Has(key);
}

bool Config::IsString(std::string_view key) const { return Has(key) && Find(key)->is_string(); }

bool Config::Bool(std::string_view key, bool fallback) const {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) Refuse(key, "expected true or false");
  return value->get<bool>();
}

int Config::Int(std::string_view key, Bounds<int> bounds, std::optional<int> fallback) const {
  const Json* value = Find(key);
  // A fallback may be derived from other keys, so it is checked too.
  if (value == nullptr && fallback && IsWithin(Json(*fallback), bounds)) return *fallback;
  if (value == nullptr || !IsWhole(*value, bounds)) {
    Refuse(key, fmt::format("expected an integer from {} to {}", bounds.min, bounds.max));
  }
  return value->get<int>();
}

double Config::Number(std::string_view key, Bounds<double> bounds, std::optional<double> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !IsWithin(*value, bounds)) {
    Refuse(key, fmt::format("expected a number from {} to {}", bounds.min, bounds.max));
  }
  return value->get<double>();
}

std::string Config::String(std::string_view key, std::optional<std::string_view> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return std::string(*fallback);
  if (value == nullptr || !value->is_string()) Refuse(key, "expected a string");
  return value->get<std::string>();
}

std::vector<int> Config::Ints(std::string_view key, Bounds<int> bounds) const {
  std::vector<int> numbers;
  for (const Json* value : Elements(key)) {
    if (!IsWhole(*value, bounds)) Refuse(key, fmt::format("expected integers from {} to {}", bounds.min, bounds.max));
    numbers.push_back(value->get<int>());
  }
  return numbers;
}

std::vector<double> Config::Numbers(std::string_view key, Bounds<double> bounds) const {
  std::vector<double> numbers;
  for (const Json* value : Elements(key)) {
    if (!IsWithin(*value, bounds)) Refuse(key, fmt::format("expected numbers from {} to {}", bounds.min, bounds.max));
    numbers.push_back(value->get<double>());
  }
  return numbers;
}

std::vector<std::string> Config::Strings(std::string_view key) const {
  std::vector<std::string> strings;
  for (const Json* value : Elements(key)) {
    if (!value->is_string()) Refuse(key, "expected strings");
    strings.push_back(value->get<std::string>());
  }
  return strings;
}

Config Config::Object(std::string_view key) const {
  Config inner = *this;
  inner.object_ = Find(key);
  if (inner.object_ != nullptr && !inner.object_->is_object()) Refuse(key, "expected an object");
  inner.prefix_ = fmt::format("{}{}.", prefix_, key);
  return inner;
}

bool Config::IsActive(std::string_view key, std::optional<double> neutral) const {
  const Json* value = Find(key);
  if (value == nullptr) return false;
  if (value->is_number()) return value->get<double>() != neutral;
  return value->is_boolean() ? value->get<bool>() : !value->empty();
}

std::string Config::Describe(std::string_view key) const {
  const Json* value = Find(key);
  return fmt::format("{}{} is {}", prefix_, key, value == nullptr ? "missing" : AbridgeJson(*value));
}

void Config::Refuse(std::string_view key, std::string_view reason) const {
  throw ModelError(fmt::format("{}; {}", Describe(key), reason));
}

const Json* Config::Find(std::string_view key) const {
  if (object_ == nullptr) return nullptr;
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::vector<const Json*> Config::Elements(std::string_view key) const {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> elements;
  for (const Json& element : *value) elements.push_back(&element);
  return elements;
}

}  // namespace rote
