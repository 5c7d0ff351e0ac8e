#include "tools/cli/shared_flags.h"

#include <fmt/core.h>

#include <limits>

#include "model/support/ascii.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

// For a flag that takes auto or one other word.
bool IsAuto(const std::string& text, std::string_view other, std::string_view flag) {
  if (text == "auto" || text == other) return text == "auto";
  throw InputError(fmt::format("{} is \"{}\"; expected auto or {}", flag, text, other));
}

DType ParseQuantisation(const std::string& text) {
  for (const DType type : {DType::kQ8_0, DType::kQ4_0, DType::kFp8}) {
    if (NameOf(type) == text) return type;
  }
  throw InputError(fmt::format("--quantize is \"{}\"; expected q8_0, q4_0 or fp8", text));
}

}  // namespace

std::string ReadFlagFile(const std::string& path) {
  std::string text = ReadTextInput(path);
  if (Trimmed(text).empty()) throw InputError(fmt::format("{} is empty", path));
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

void AddModelFlag(Command command, ModelChoice& model) {
  const std::string help =
      fmt::format("A folder, a GGUF file, org/name[@revision][:Q4_K_M] or its URL (default: $ROTE_MODEL{}{})",
                  model.name.empty() ? "" : ", else ", model.name);
  if (const std::string name = EnvironmentVariable("ROTE_MODEL"); !name.empty()) {
    model = {name, ModelChoice::Source::kEnvironment};
  }
  command.AddValue("-m,--model", "MODEL", help, [&model](const std::string& text) {
    if (text.empty()) throw InputError("--model is empty; expected a folder or org/name");
    model = {text, ModelChoice::Source::kFlag, model.mmproj, model.adapter};
  });
  command.AddText("--mmproj", "FILE", "A GGUF model's image encoder (default: a lone one beside it)", model.mmproj);
  command.AddText("--adapter", "DIR", "A LoRA adapter, merged while loading", model.adapter);
}

void AddEncodingFlag(Command command, std::string& encoding) {
  command.AddText("--encoding", "NAME", "The character set of text without a byte-order mark (default: UTF-8)",
                  encoding);
}

void AddEngineFlags(Command command, EngineFlags& flags) {
  AddModelFlag(command, flags.model);
  command.StartGroup("Engine");
  constexpr int kAny = std::numeric_limits<int>::max();
  EngineOptions& options = flags.options;
  command.AddValue("--device", "auto|cpu|cuda[:N]", "auto takes the CPU only where there is no usable GPU",
                   [&flags](const std::string& text) { flags.device = ParseDevice(text); });
  AddCount(command, "--threads", 1024, "CPU threads (default: one for each core)", flags.threads);
  AddCount(command, "--context", kAny, "The most tokens in prompt and answer (default: the model's own)",
           flags.context);
  AddCount(command, "--max-batch", 1 << 16, "The most requests that run at once", options.max_batch);
  AddCount(command, "--prefill-chunk", 1 << 20, "The most prompt tokens in one step", options.prefill_chunk);
  AddCount(command, "--kv-tokens", kAny, "The KV cache's size (default: what the job can use, as far as it fits)",
           options.kv_tokens);
  command.AddSwitch("--no-prefix-cache", "Compute shared prefixes again", [&options] { options.prefix_cache = false; });
  command.AddValue(
      "--attention", "auto|general", "general takes the unfused path on a GPU",
      [&options](const std::string& text) { options.general_attention = !IsAuto(text, "general", "--attention"); });
  command.AddValue("--quantize", "q8_0|q4_0|fp8", "Quantise the weights while loading",
                   [&flags](const std::string& text) { flags.quantize = ParseQuantisation(text); });
  command.AddValue("--speculate", "auto|off", "auto verifies guessed tokens where that is faster; it changes none",
                   [&options](const std::string& text) { options.speculates = IsAuto(text, "off", "--speculate"); });
  command.AddText("--draft", "MODEL", "A smaller model with the same vocabulary, to guess tokens", flags.draft);
  command.AddSwitch("--stats", "Print times, speeds and memory counters on stderr", flags.stats);
}

void AddRequestFlags(Command command, const char* group, SettingFlag::Group flags, std::vector<GivenFlag>& given) {
  command.StartGroup(group);
  for (const RequestSetting& setting : RequestSettings()) {
    const SettingFlag& flag = setting.flag;
    if (flag.group != flags) continue;
    const std::string names = fmt::format("{}{}{}", flag.short_name, flag.short_name.empty() ? "" : ",", flag.name);
    const auto take = [&setting, &given](const std::string& text) { given.push_back({&setting, text}); };
    if (flag.type == SettingFlag::Type::kSwitch) {
      command.AddSwitch(names, flag.help, [take] { take(""); });
    } else {
      const Flag added = command.AddValue(names, flag.placeholder, flag.help, take);
      if (setting.key != "system") continue;
      command
          .AddValue("--system-file", "FILE", "The same, from a file",
                    [take](const std::string& path) { take(ReadFlagFile(path)); })
          .Excludes(added);
    }
  }
}

void AddRequestFlags(Command command, std::vector<GivenFlag>& given) {
  AddRequestFlags(command, "Prompt", SettingFlag::Group::kPrompt, given);
  AddRequestFlags(command, "Answer", SettingFlag::Group::kAnswer, given);
}

}  // namespace rote
