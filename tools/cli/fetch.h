#ifndef ROTE_TOOLS_CLI_FETCH_H_
#define ROTE_TOOLS_CLI_FETCH_H_

#include "model/hub/hub.h"
#include "tools/cli/flags.h"

namespace rote {

// LocateModel, with downloads shown on stderr.
ModelLocation FetchModel(const ModelChoice& model, ModelFiles files);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_FETCH_H_
