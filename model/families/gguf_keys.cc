#include "model/families/gguf_keys.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/common.h"

namespace rote {
namespace {

bool IsSize(const Json& value) {
  return value.is_number() && value >= 1 && value < 1e18 && value == std::floor(value.get<double>());
}

}  // namespace

Json GgufKeys::Take(std::string_view key) {
  const auto found = file_->metadata().find(*taken_.insert(prefix_ + std::string(key)).first);
  if (found == file_->metadata().end()) return nullptr;
  const auto convert = [&]<typename T>(const T& value) -> Json {
    if constexpr (std::is_same_v<T, double>) {
      if (!std::isfinite(value)) Refuse(key, "expected a finite number");
      if (value == std::floor(value) && std::abs(value) < 1e18) return static_cast<int64_t>(value);
    } else if constexpr (std::is_same_v<T, GgufFile::Strings>) {
      Refuse(key, "that is the wrong type");
    } else if constexpr (!std::is_same_v<T, bool>) {  // A word, or a number for each layer.
      if (std::ssize(value) > kLayers.max) Refuse(key, fmt::format("its length must be at most {}", kLayers.max));
    }
    return value;
  };
  return std::visit(convert, found->second);
}

double GgufKeys::TakeSize(std::string_view key, std::optional<double> fallback) {
  const Json value = Take(key);
  if (value.is_null() && fallback) return *fallback;
  const Json size = value.is_array() && !value.empty() && value == Json(value.size(), value[0]) ? value[0] : value;
  if (!IsSize(size)) Refuse(key, "expected a positive integer");
  return size.get<double>();
}

std::vector<int64_t> GgufKeys::TakeSizes(std::string_view key, size_t layers) {
  const Json value = Take(key);
  const Json sizes = value.is_array() ? value : Json(layers, value);
  if (sizes.size() != layers || !std::ranges::all_of(sizes, IsSize)) {
    Refuse(key, "expected a positive integer, or one for each layer");
  }
  return sizes;
}

void GgufKeys::TakeAllUnder(std::string_view start) {
  for (const auto& [key, value] : file_->metadata()) {
    if (key.starts_with(prefix_ + std::string(start))) taken_.emplace(key);
  }
}

void GgufKeys::Respell(std::initializer_list<std::pair<const char*, const char*>> names, Json& config) {
  for (const auto& [key, config_key] : names) {
    if (Json value = Take(key); !value.is_null()) config[config_key] = std::move(value);
  }
}

void GgufKeys::Expect(std::string_view key, const Json& supported, std::string_view reason) {
  if (const Json value = Take(key); !value.is_null() && value != supported) Refuse(key, reason);
}

void GgufKeys::Refuse(std::string_view key, std::string_view reason) const {
  file_->Refuse(prefix_ + std::string(key), reason);
}

void GgufKeys::RefuseTheRest() const {
  for (const auto& [key, value] : file_->metadata()) {
    if (key.starts_with(prefix_) && !taken_.contains(std::string(key))) file_->Refuse(key, "rote does not apply it");
  }
}

void RespellExperts(GgufKeys& keys, Json& config) {
  config["num_experts"] = static_cast<int64_t>(keys.TakeSize("expert_count"));
  config["num_experts_per_tok"] = static_cast<int64_t>(keys.TakeSize("expert_used_count"));
  config["moe_intermediate_size"] = static_cast<int64_t>(keys.TakeSize("expert_feed_forward_length"));
}

void RespellRopeSections(GgufKeys& keys, Json& config) {
  for (const Json& section : keys.Take("rope.dimension_sections")) {
    Json& sections = config["rope_scaling"]["mrope_section"];
    if (sections.size() < 3) {
      sections.push_back(section.is_number() ? Json(static_cast<int>(std::clamp(section.get<double>(), -1.0, 1e6)))
                                             : section);
    }
  }
}

void RespellWindow(GgufKeys& keys, Json& config) {
  if (const Json window = keys.Take("attention.sliding_window"); window != 0) config["sliding_window"] = window;
}

}  // namespace rote
