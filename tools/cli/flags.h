#ifndef ROTE_TOOLS_CLI_FLAGS_H_
#define ROTE_TOOLS_CLI_FLAGS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "model/formats/json.h"

// The flags that commands share. A bad value throws InputError that names its flag.
namespace rote {

inline constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

struct DeviceChoice {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  int index = 0;
};

struct EngineFlags {
  std::string model{kDefaultModel};
  DeviceChoice device;
  int threads = 0;  // 0: one for each core.
  int context = 0;  // 0: the model's own.
  std::optional<DType> quantize;
  EngineOptions options;
  bool stats = false;
};

// A flag that sets the request field of its own name in snake case.
struct RequestFlag {
  enum class Type : uint8_t { kSwitch, kNumber, kText, kTextList, kAssignments, kJsonFile };
  std::string_view name;
  std::string_view key;
  Type type;
  std::string_view placeholder;
  std::string_view help;
  std::string_view short_name = {};
};

std::span<const RequestFlag> PromptFlags();
std::span<const RequestFlag> GenerationFlags();

struct GivenFlag {
  const RequestFlag* flag;
  std::string text;
};

// The checked object that requests take their defaults from.
Json RequestDefaults(std::span<const GivenFlag> flags);

// Replaces a seed of "random" with a number, and reports it.
void DrawSeed(Json& defaults);

int ParseInteger(std::string_view text, int min, int max, std::string_view flag);
DeviceChoice ParseDevice(std::string_view text);

// Ids between commas or spaces, with or without a JSON array's brackets.
std::vector<int32_t> ParseTokenIds(std::string_view text, std::string_view source);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_FLAGS_H_
