#include "tools/cli/request_file.h"

#include <fmt/core.h>

#include "engine/request/resolver.h"
#include "tools/cli/log.h"
#include "tools/cli/shared_flags.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

std::string DescribeSampling(const RequestFields& defaults, const Model& model) {
  const SamplingSettings used = ResolveSampling(defaults, model.defaults);
  std::string text = used.temperature == 0 ? "greedy"
                                           : fmt::format("temperature {}, top-k {}, top-p {}, min-p {}",
                                                         used.temperature, used.top_k, used.top_p, used.min_p);
  if (used.has_penalties()) {
    text += fmt::format(", repetition penalty {}, presence penalty {}, frequency penalty {}", used.repetition_penalty,
                        used.presence_penalty, used.frequency_penalty);
  }
  const Seed seed = defaults.seed.value_or(Seed());
  return fmt::format("{}, seed {}, at most {} tokens", text, seed.is_random ? "random" : std::to_string(seed.value),
                     defaults.max_tokens.value_or(0));
}

}  // namespace

void AddRequestFile(Command command, const char* name, RequestFile& file) {
  RowOptions& rows = file.rows;
  command.AddText(name, "", "The requests", file.path).IsRequiredOnce();
  command.AddText("--column", "NAME", "The column or key that holds the prompt", rows.column);
  const Flag inline_template =
      command.AddText("--prompt-template", "TEXT", "Build prompts from columns or keys, as in 'Summarise: {text}'",
                      rows.prompt_template);
  command
      .AddValue("--prompt-template-file", "FILE", "The same, from a file",
                [&rows](const std::string& path) { rows.prompt_template = ReadFlagFile(path); })
      .Excludes(inline_template);
  command.AddValue("--row-keys", "data|settings", "What a JSON row's other keys are, with either of those two flags",
                   [&rows](const std::string& text) {
                     if (text != "data" && text != "settings") {
                       throw InputError(fmt::format("--row-keys is \"{}\"; expected data or settings", text));
                     }
                     rows.keys = text == "data" ? RowOptions::Keys::kData : RowOptions::Keys::kSettings;
                   });
  AddEncodingFlag(command, rows.encoding);
  command.AddText("--image-column", "NAME", "The column or key that names a row's image (default: image)",
                  rows.image_column);
  command.AddValue("--image-root", "DIR", "One more folder that rows may read images from; repeatable",
                   [&file](const std::string& text) { file.image_roots.push_back(text); });
}

void AddRowDefaults(Command command, std::vector<GivenFlag>& given) {
  AddRequestFlags(command, given);
  command.Describe("--max-tokens", "The longest answer, with its thinking (default: 1024 after any thinking)");
  command.Describe("--thinking-budget", "Close the thinking after N tokens (default: 4096, unless -n is given)");
}

RequestFields RowDefaults(std::span<const GivenFlag> flags) {
  RequestFields defaults = RequestDefaults(flags);
  defaults.has_usual_length = !defaults.max_tokens;
  if (!defaults.max_tokens) defaults.max_tokens = kDefaultMaxTokens;
  if (!defaults.seed) defaults.seed = Seed();
  return defaults;
}

ImageAccess ImageAccessOf(const RequestFile& file) {
  std::error_code ignored;
  const bool is_file = file.path != "/dev/stdin" && fs::is_regular_file(file.path, ignored);
  ImageAccess access{.folder = is_file ? fs::path(file.path).parent_path() : ""};
  access.roots = {ResolvePath("."), ResolvePath("." / access.folder)};
  for (const std::string& root : file.image_roots) {
    if (!fs::is_directory(root, ignored)) {
      throw InputError(fmt::format("--image-root is \"{}\"; expected a folder", root));
    }
    access.roots.push_back(ResolvePath(root));
  }
  return access;
}

void AnnounceJob(const Runtime& runtime, const RequestFields& defaults, const std::string& images) {
  Log(LogLevel::kInfo, fmt::format("model {} on {}; {}{}{}", runtime.model_choice.name, runtime.device_name,
                                   DescribeSampling(defaults, runtime.model), images.empty() ? "" : "; ", images));
  AnnounceRuntime(runtime);
  if (runtime.model.tokenizer != nullptr) AnnounceIfRaw(runtime.model, defaults);
}

}  // namespace rote
