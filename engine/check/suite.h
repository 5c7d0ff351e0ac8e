#ifndef ROTE_ENGINE_CHECK_SUITE_H_
#define ROTE_ENGINE_CHECK_SUITE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/check/expectations.h"
#include "engine/request/request.h"
#include "engine/rows/row_images.h"
#include "engine/rows/row_reader.h"

namespace rote {

// What decides the rounding. Two runs that agree on all of it give the same tokens.
struct Platform {
  std::string build;
  std::string device;

  bool operator==(const Platform&) const = default;
};

struct Recording {
  Platform platform;
  std::vector<int32_t> tokens;
};

struct Case {
  Row row;  // With its seed.
  std::vector<Expectation> expectations;
  std::optional<Recording> recording;  // Its tokens are not among the expectations.
};

struct Suite {
  std::vector<Case> cases;
  RowSurvey survey;
  std::vector<std::string> warnings;
};

// Throws InputError, with the line, for the first row that cannot be a case. A suite that is `to_record` may expect
// nothing, and loses the token_ids that it expected.
Suite ReadSuite(const std::string& path, RowOptions options, const RequestFields& defaults, bool to_record);

// Gives the cases the images of their image column. A case that cannot have them gets an error.
void AddImages(const RowImages& images, Suite& suite);

// A line of a recorded suite. It holds the job's `defaults`, so checking it needs no flags. Image paths that started
// from the folder `from` start from `to`.
std::string RecordedRow(const Case& test, const RequestFields& defaults, const Request& request, const Result& result,
                        const Platform& platform, const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_SUITE_H_
