#ifndef ROTE_MODEL_FAMILIES_GGUF_KEYS_H_
#define ROTE_MODEL_FAMILIES_GGUF_KEYS_H_

#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/support/json.h"
#include "model/weights/gguf.h"

namespace rote {

// The keys of a GGUF file under one prefix. It notes which were asked for, so that the rest can be refused.
class GgufKeys {
 public:
  GgufKeys(const GgufFile& file, std::string_view name) : file_(&file), prefix_(std::string(name) + ".") {}

  [[nodiscard]] const GgufFile& file() const { return *file_; }

  // Null if the key is absent.
  Json Take(std::string_view key);
  // For the sizes that others are worked out from. It may be listed for each layer, if they all agree.
  double TakeSize(std::string_view key, std::optional<double> fallback = {});
  // One for each layer.
  std::vector<int64_t> TakeSizes(std::string_view key, size_t layers);
  void TakeAllUnder(std::string_view start);

  // Sets each second name in `config` to the value of the first, if there is one.
  void Respell(std::initializer_list<std::pair<const char*, const char*>> names, Json& config);

  void Expect(std::string_view key, const Json& supported, std::string_view reason);
  [[noreturn]] void Refuse(std::string_view key, std::string_view reason) const;
  void RefuseTheRest() const;

 private:
  const GgufFile* file_;
  std::string prefix_;
  std::set<std::string> taken_;
};

void RespellExperts(GgufKeys& keys, Json& config);

// For a family whose images lie on a grid.
void RespellRopeSections(GgufKeys& keys, Json& config);

// For a family whose only key of its own is one window for all layers.
void RespellWindow(GgufKeys& keys, Json& config);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_GGUF_KEYS_H_
