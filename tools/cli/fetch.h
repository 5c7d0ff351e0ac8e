#ifndef ROTE_TOOLS_CLI_FETCH_H_
#define ROTE_TOOLS_CLI_FETCH_H_

#include <string>

#include "model/hub/hub.h"

namespace rote {

// LocateModel, with downloads shown on stderr.
ModelLocation FetchModel(const std::string& name, ModelFiles files);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_FETCH_H_
