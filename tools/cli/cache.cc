// The commands that look after the cache of downloaded models.

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "kernels/error.h"
#include "model/hub/cached_models.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kListNotes = R"(
Other programs share the Hugging Face cache, so it may show models that rote cannot run.

Example:
  rote list)";

constexpr const char* kRemoveNotes = R"(
Other programs that share the Hugging Face cache lose it too.

Examples:
  rote rm org/name
  rote rm org/name:Q4_K_M)";

int List() {
  const std::vector<ListedFile> models = ListCachedModels();
  size_t width = 0;
  for (const ListedFile& model : models) width = std::max(width, model.name.size());
  for (const auto& [name, size] : models) {
    WriteStdout(fmt::format("{:{}}  {:>10}\n", EscapeControls(name), width, FormatBytes(size)));
  }
  if (models.empty()) Log(LogLevel::kInfo, "no model is cached; `rote pull` downloads one");
  return kExitDone;
}

int Remove(const std::string& model) {
  Log(LogLevel::kInfo, fmt::format("removed {}, which frees {}", model, FormatBytes(RemoveCachedModel(model))));
  return kExitDone;
}

}  // namespace

void AddList(Command program) { program.AddCommand("list", "List the downloaded models", kListNotes, List); }

void AddRemove(Command program) {
  const auto model = std::make_shared<std::string>();
  Command command =
      program.AddCommand("rm", "Remove a downloaded model", kRemoveNotes, [model] { return Remove(*model); });
  command.AddText("MODEL", "", "As `rote list` shows it", *model).IsRequiredOnce();
}

}  // namespace rote
