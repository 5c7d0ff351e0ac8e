#ifndef ROTE_MODEL_TOKENIZER_BPE_TABLES_H_
#define ROTE_MODEL_TOKENIZER_BPE_TABLES_H_

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "model/tokenizer/bpe.h"

namespace rote {

// tokenizer.json, with its two large tables read in one pass that builds no JSON values. They are nearly all of the
// file, and a general parser would spend longer on them than the rest of start-up takes.
struct BpeTables {
  // `json` must outlive the result. Throws ModelError that gives the offset of a fault in a table.
  static BpeTables Extract(std::string_view json);

  std::vector<std::string> tokens;     // model.vocab, by id.
  std::vector<Bpe::MergeRule> merges;  // model.merges, as views of the file or of `unescaped`.
  bool has_merges = false;             // The list may be empty, but not missing.
  std::deque<std::string> unescaped;
  std::string other_json;  // Not yet checked. It has null in place of each table that was read.
};

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_BPE_TABLES_H_
