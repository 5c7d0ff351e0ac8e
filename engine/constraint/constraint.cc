#include "engine/constraint/constraint.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "engine/constraint/documents.h"
#include "engine/constraint/json_strings.h"
#include "engine/constraint/pattern.h"
#include "kernels/error.h"
#include "model/support/digest.h"

namespace rote {
namespace {

constexpr size_t kMaxSourceBytes = 512 << 10;

std::vector<std::string> WithoutRepeats(const Json& choices) {
  std::vector<std::string> distinct;
  std::set<std::string> seen;
  for (const std::string choice : choices) {
    if (seen.insert(choice).second) distinct.push_back(choice);
  }
  return distinct;
}

Expression ChoicesOf(const std::vector<std::string>& choices, Expressions& pool) {
  std::vector<Expression> options;
  options.reserve(choices.size());
  for (const std::string& choice : choices) options.push_back(pool.Text(choice));
  return pool.AnyOf(options);
}

Expression MatchesOf(const std::string& pattern, Expressions& pool) {
  const Expression texts = CompilePattern(pattern, Matching::kWhole).Texts(pool, {}, Utf8Of);
  if (texts != kNoText && texts != kEmptyText) return texts;
  throw InputError(fmt::format("the pattern {} matches no text that has a character", AbridgeJson(pattern)));
}

}  // namespace

Constraint::Constraint(const Json& given) : string_character_(StringCharacter(pool_)), is_choices_(given.is_array()) {
  const std::string source = DumpJson(given);
  if (source.size() > kMaxSourceBytes) {
    throw InputError(fmt::format("the {} is too large: it has {}, and the limit is {}",
                                 is_choices_ ? "list of choices" : "schema", FormatBytes(source.size()),
                                 FormatBytes(kMaxSourceBytes)));
  }
  if (is_choices_) values_ = WithoutRepeats(given);
  whole_ = is_choices_         ? ChoicesOf(values_, pool_)
           : given.is_string() ? MatchesOf(given, pool_)
                               : DocumentsOf(ReadSchemas(given, SchemaUse::kWrite)[0], pool_, values_);
  compiled_size_ = pool_.size();
  // Stored hashes hold the digest, and a record whose labels were chosen token by token must not match.
  digest_ = HexDigest(HashFunction::kSha256, {has_labels() ? "whole labels " : "", source});
}

std::shared_ptr<const Labels> Constraint::ChoiceLabels(const Model& model, bool continues_text) {
  std::shared_ptr<const Labels>& labels = choice_labels_[continues_text];
  if (labels == nullptr) labels = std::make_shared<const Labels>(values_, model, continues_text);
  return labels;
}

std::shared_ptr<const Labels> Constraint::ValueLabels(Expression fork, std::string_view opening, const Model& model,
                                                      const TokenIndex& index) {
  const std::vector<uint32_t> marks = pool_.LeadingMarks(fork);
  std::shared_ptr<const Labels>& labels = value_labels_[{marks, std::string(opening)}];
  if (labels != nullptr) return labels;
  std::vector<std::string> texts;
  texts.reserve(marks.size());
  for (const uint32_t mark : marks) texts.push_back(values_[mark]);
  return labels = std::make_shared<const Labels>(std::string(opening), texts, model, index);
}

// A token has a byte or more, but a normaliser may spell a character with several times its bytes.
int Constraint::most_label_tokens() const {
  constexpr size_t kMostTokensPerByte = 4;
  constexpr size_t kOpeningBytes = 8;
  size_t bytes = 0;
  for (const std::string& value : values_) bytes = std::max(bytes, value.size() + kOpeningBytes);
  return static_cast<int>(kMostTokensPerByte * bytes);
}

void Constraint::Forget() {
  pool_.Truncate(compiled_size_);
  value_labels_.clear();
  ++epoch_;
}

std::shared_ptr<Constraint> ConstraintCache::Get(const Json& given) {
  constexpr size_t kMaxSize = 200'000;  // In expressions and bytes of source: about 20 MB.
  std::string source = DumpJson(given);
  if (const auto known = compiled_.find(source); known != compiled_.end()) return known->second;
  if (size_ > kMaxSize) *this = {};
  auto constraint = std::make_shared<Constraint>(given);
  size_ += constraint->pool().size() + source.size();
  compiled_.emplace(std::move(source), constraint);
  return constraint;
}

Matcher::Matcher(std::shared_ptr<Constraint> constraint, Padding padding)
    : constraint_(std::move(constraint)), padding_(padding) {}

void Matcher::Feed(std::string_view bytes) {
  state_ = constraint_->pool().After(state(), bytes);
  bytes_ += bytes;
  closes_string_ = false;
}

Expression Matcher::state() {
  if (std::exchange(epoch_, constraint_->epoch()) != constraint_->epoch()) {
    state_ = constraint_->pool().After(Start(), bytes_);
  }
  Expressions& pool = constraint_->pool();
  return closes_string_ ? pool.Sequence({pool.Text("\""), pool.After(state_, '"')}) : state_;
}

Expression Matcher::Start() {
  Expressions& pool = constraint_->pool();
  const Expression whole = constraint_->whole();
  if (padding_ == Padding::kNone) return whole;
  if (padding_ == Padding::kLineBreaks) return pool.Sequence({pool.Repeat(pool.Text("\n"), 0, 2), whole});
  // A choice that starts with a space needs another before it, to be dropped in its place.
  return pool.Sequence({pool.Repeat(pool.Text(" "), pool.StartsWith(whole, ' ') ? 1 : 0, 1), whole});
}

}  // namespace rote
