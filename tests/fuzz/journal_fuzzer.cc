// The input's first line is "overwrite" or anything else. Then come the journal, a form feed and the earlier output.

#include <nlohmann/json.hpp>
#include <vector>

#include "engine/batch/journal.h"
#include "engine/request/fields.h"
#include "tests/fuzz/fuzzer.h"

namespace rote::fuzz {
namespace {

constexpr int kRows = 3;  // Their ids count from 0, and each has the request hash "h".

std::vector<std::optional<RecordPlace>> ClaimRows(Journal& journal) {
  journal.FindEarlierRecords();
  std::vector<std::optional<RecordPlace>> places(kRows);
  for (int id = 0; id < kRows; ++id) places[id] = journal.Claim(JsonText(id), "h");
  journal.RefuseToDrop();
  return places;
}

// A job that has started must end well, and leave all its records for the next.
// NOLINTNEXTLINE(bugprone-exception-escape): escaping is the fault.
void Finish(Journal& journal, const std::vector<std::optional<RecordPlace>>& places,
            const std::filesystem::path& output) noexcept {
  std::vector<std::string> records;
  for (int id = 0; id < kRows; ++id) {
    const Json fresh = {{"id", id}, {"token_ids", {id}}, {"request_hash", "h"}};
    records.push_back(places[id] ? places[id]->Read() : DumpJson(fresh));
  }
  journal.Start({.build = "b", .device = "d"});
  for (int id = 0; id < kRows; ++id) {
    Require(!places[id] || places[id]->Read() == records[id], "a kept record stays where it was");
    journal.Put(id, records[id], places[id]);
  }
  journal.Commit();

  Journal next(output, "/dev/null", /*overwrite=*/false);
  const std::vector<std::optional<RecordPlace>> found = ClaimRows(next);
  for (int id = 0; id < kRows; ++id) Require(found[id] && found[id]->Read() == records[id], "no record is lost");
}

}  // namespace

void Fuzz(std::string_view input) {
  const bool overwrite = Cut(input, '\n') == "overwrite";
  WriteFile("out.partial", Cut(input, '\f'));
  const std::filesystem::path output = WriteFile("out", input);
  Journal journal(output, "/dev/null", overwrite);
  const std::vector<std::optional<RecordPlace>> places = ClaimRows(journal);
  Require(journal.earlier_header().value_or(JournalHeader()).seed < kSeedLimit, "the saved seed is a valid one");
  Finish(journal, places, output);
}

}  // namespace rote::fuzz
