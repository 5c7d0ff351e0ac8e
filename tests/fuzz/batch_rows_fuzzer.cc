// The input's first line is a file extension, then optionally a space and a prompt template. The rest is the file.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/batch/openai.h"
#include "engine/batch/row_identity.h"
#include "engine/batch/row_reader.h"
#include "engine/request_fields.h"
#include "tests/fuzz/fuzzer.h"

namespace rote::fuzz {
namespace {

// What a job does with a row before it needs a model.
void CheckFields(Json& request) {
  Json defaults = {{"max_tokens", 1}};
  if (IsOpenAiRow(request)) request = FromOpenAiRow(request, EndpointOf(request), defaults);
  request.erase("n");
  CheckedFields(request, defaults);
}

// Once the reader has accepted a file, a fault may cost only its own row. Returns how many rows are sound.
int CountSoundRows(RowReader& reader) noexcept {  // NOLINT(bugprone-exception-escape): escaping is the fault.
  int sound = 0;
  while (const std::optional<Row> row = reader.Next()) {
    Json request = row->request;
    Require(ParseJson(DumpJson(request)) == request, "a row holds only what JSON text can");
    Require(request.is_object(), "a row is an object");
    const Json id = RowId(request, row->number);
    DeriveSeed(0, id);
    try {
      CheckFields(request);
      sound += row->error ? 0 : 1;
    } catch (const InputError& error) {
      Require(*error.what() != '\0', "a failed row has a message");
    }
    // Resuming reads the record back.
    ParseJson(DumpJson({{"id", id}, {"metadata", RowMetadata(request)}}));
  }
  return sound;
}

}  // namespace

void Fuzz(std::string_view input) {
  constexpr std::array<std::string_view, 5> kExtensions = {"jsonl", "json", "csv", "tsv", "txt"};
  std::string_view first_line = Cut(input, '\n');
  const std::string extension(Cut(first_line, ' '));
  if (std::ranges::count(kExtensions, extension) == 0) throw InputError("unknown extension");
  RowReader reader(WriteFile("rows." + extension, input), {.prompt_template = std::string(first_line)});
  if (CountSoundRows(reader) == 0) throw InputError("no row is sound");
}

}  // namespace rote::fuzz
