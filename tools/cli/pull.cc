#include "tools/cli/commands.h"
#include "tools/cli/runtime.h"
#include "tools/cli/streams.h"

namespace rote {

int Pull(const std::string& model) {
  WriteStdout(FetchModel(model, ModelFiles::kNewest).path().string() + "\n");
  return kExitDone;
}

}  // namespace rote
