#ifndef ROTE_TOOLS_CLI_REQUEST_FILE_H_
#define ROTE_TOOLS_CLI_REQUEST_FILE_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/rows/row_images.h"
#include "tools/cli/command.h"
#include "tools/cli/flags.h"
#include "tools/cli/runtime.h"

// What `batch` and `check` share.
namespace rote {

inline constexpr int kDefaultMaxTokens = 1024;

struct RequestFile {
  std::string path;
  RowOptions rows;
  std::vector<std::string> image_roots;
};

void AddRequestFile(Command command, const char* name, RequestFile& file);
void AddRowDefaults(Command command, std::vector<GivenFlag>& given);

// RequestDefaults, with a length and a seed.
RequestFields RowDefaults(std::span<const GivenFlag> flags);

// Where the file's image paths start, and what they may reach. Throws InputError for a root that is no folder.
ImageAccess ImageAccessOf(const RequestFile& file);

// The model, the device, the rows' sampling and `images`, as the first line on stderr. Call it once the work is known
// to be possible, so that a failure stays the only line.
void AnnounceJob(const Runtime& runtime, const RequestFields& defaults, const std::string& images);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_REQUEST_FILE_H_
