// The input's first line is a file extension, then optionally a space and a prompt template. The rest is the file,
// which is in Windows-1252 if the template starts with "!".

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/request/settings.h"
#include "engine/rows/row_identity.h"
#include "engine/rows/row_reader.h"
#include "tests/fuzz/fuzzer.h"

namespace rote::fuzz {
namespace {

// A recorded suite holds a row's settings in this way.
void CheckRoundTrip(const RequestFields& fields) {
  JsonObject written = SettingsJson(fields);
  const std::string text = written.Joined().text();
  RequestFields read;
  TakeSettings(written, read);
  Require(SettingsJson(read).Joined().text() == text, "settings read back as they were written");
}

// Once the reader has accepted a file, a fault may cost only its own row. Returns how many rows are sound.
int CountSoundRows(RowReader& reader) noexcept {  // NOLINT(bugprone-exception-escape): escaping is the fault.
  int sound = 0;
  while (const std::optional<Row> row = reader.Next()) {
    DeriveSeed(0, row->id);
    try {
      if (row->error) throw InputError(*row->error);
      CheckRoundTrip(WithDefaults(row->fields, {.max_tokens = 1}));
      ++sound;
    } catch (const InputError& error) {
      Require(*error.what() != '\0', "a failed row has a message");
    }
    // Resuming reads the record back.
    JsonObject record;
    record.Read(R"({"id":)" + row->id.text() + R"(,"metadata":)" + row->metadata.text() + "}", {.non_finite = true});
    Require(record["metadata"].text() == row->metadata.text(), "metadata stays the text that it was");
  }
  return sound;
}

}  // namespace

void Fuzz(std::string_view input) {
  constexpr std::array<std::string_view, 5> kExtensions = {"jsonl", "json", "csv", "tsv", "txt"};
  std::string_view first_line = Cut(input, '\n');
  const std::string extension(Cut(first_line, ' '));
  if (std::ranges::count(kExtensions, extension) == 0) throw InputError("unknown extension");
  const std::string encoding = first_line.starts_with('!') ? "windows-1252" : "";
  const auto keys = extension.starts_with("json") ? RowOptions::Keys::kSettings : RowOptions::Keys::kUnsaid;
  RowReader reader(WriteFile("rows." + extension, input),
                   {.prompt_template = std::string(first_line), .encoding = encoding, .keys = keys});
  if (CountSoundRows(reader) == 0) throw InputError("no row is sound");
}

}  // namespace rote::fuzz
