#ifndef ROTE_TOOLS_CLI_FLAGS_H_
#define ROTE_TOOLS_CLI_FLAGS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "engine/request/settings.h"

// The values of the flags that commands share. A bad value throws InputError that names its flag.
namespace rote {

inline constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

struct DeviceChoice {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  int index = 0;
};

struct ModelChoice {
  enum class Source : uint8_t { kDefault, kEnvironment, kFlag };
  std::string name{kDefaultModel};
  Source source = Source::kDefault;
  std::optional<std::string> mmproj = {};
  std::optional<std::string> adapter = {};
};

struct EngineFlags {
  ModelChoice model;
  DeviceChoice device;
  int threads = 0;  // 0: one for each core.
  int context = 0;  // 0: the model's own.
  std::optional<DType> quantize;
  std::optional<std::string> draft;
  EngineOptions options;  // Less what OpenRuntime adds.
  bool stats = false;
};

struct GivenFlag {
  const RequestSetting* setting;
  std::string text;
};

// What requests take their defaults from.
RequestFields RequestDefaults(std::span<const GivenFlag> flags);

// Replaces a random seed with a number, and reports it.
void DrawSeed(RequestFields& defaults);

int ParseInteger(std::string_view text, int min, int max, std::string_view flag);
DeviceChoice ParseDevice(std::string_view text);

// Ids between commas or spaces, with or without a JSON array's brackets.
std::vector<int32_t> ParseTokenIds(std::string_view text, std::string_view source);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_FLAGS_H_
