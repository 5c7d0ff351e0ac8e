#include "tools/cli/commands.h"
#include "tools/cli/fetch.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kPullNotes = R"(
Files go to the Hugging Face cache, and an interrupted download resumes. A cached model moves on to the hub's newest
commit, which no other command does. HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE apply.

Examples:
  rote pull HuggingFaceTB/SmolLM2-135M-Instruct
  rote pull org/name@revision)";

int Pull(const std::string& model) {
  WriteStdout(FetchModel({model}, ModelFiles::kNewest).path().string() + "\n");
  return kExitDone;
}

}  // namespace

void AddPull(Command program) {
  const auto model = std::make_shared<std::string>();
  Command command = program.AddCommand("pull", "Download or update a model, and print its folder", kPullNotes,
                                       [model] { return Pull(*model); });
  command.AddText("MODEL", "", "org/name[@revision]", *model).IsRequiredOnce();
}

}  // namespace rote
