#ifndef ROTE_MODEL_SUPPORT_CONFIG_H_
#define ROTE_MODEL_SUPPORT_CONFIG_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/support/json.h"

namespace rote {

template <typename T>
struct Bounds {
  T min;
  T max;
};

// Typed reading of an object in a model's JSON file. A null counts as absent. A value of the wrong type or out of
// bounds, or an absent one with no fallback, throws ModelError that names the file and the key.
class Config {
 public:
  explicit Config(const std::filesystem::path& path);
  // `name` stands for the file in messages.
  Config(Json object, const std::string& name);

  [[nodiscard]] bool Has(std::string_view key) const { return Find(key) != nullptr; }
  // For the few keys whose null means "none", where absence means the default.
  [[nodiscard]] bool IsNull(std::string_view key) const;
  [[nodiscard]] bool IsString(std::string_view key) const;
  [[nodiscard]] bool Bool(std::string_view key, bool fallback) const;
  [[nodiscard]] int Int(std::string_view key, Bounds<int> bounds, std::optional<int> fallback = {}) const;
  [[nodiscard]] double Number(std::string_view key, Bounds<double> bounds, std::optional<double> fallback = {}) const;
  [[nodiscard]] std::string String(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  // A lone value is a list of one, and an absent one is an empty list.
  [[nodiscard]] std::vector<int> Ints(std::string_view key, Bounds<int> bounds) const;
  [[nodiscard]] std::vector<double> Numbers(std::string_view key, Bounds<double> bounds) const;
  [[nodiscard]] std::vector<std::string> Strings(std::string_view key) const;

  // An absent object is an empty one.
  [[nodiscard]] Config Object(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> Keys() const;

  // Whether the key holds anything but false, an empty list or object, or the number `neutral`.
  [[nodiscard]] bool IsActive(std::string_view key, std::optional<double> neutral = {}) const;

  // "FILE: KEY is VALUE"
  [[nodiscard]] std::string Describe(std::string_view key) const;
  [[noreturn]] void Refuse(std::string_view key, std::string_view reason) const;

 private:
  [[nodiscard]] const Json* Find(std::string_view key) const;
  [[nodiscard]] std::vector<const Json*> Elements(std::string_view key) const;

  std::shared_ptr<const Json> file_;
  const Json* object_;  // In file_, or null.
  std::string prefix_;  // What precedes a key in messages: the path, and the keys of enclosing objects.
};

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_CONFIG_H_
