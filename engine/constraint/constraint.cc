#include "engine/constraint/constraint.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "engine/constraint/documents.h"
#include "kernels/error.h"
#include "model/support/digest.h"

namespace rote {
namespace {

constexpr size_t kMaxSourceBytes = 512 << 10;

Expression ChoicesOf(const Json& choices, Expressions& pool) {
  std::vector<Expression> options;
  for (const Json& choice : choices) options.push_back(pool.Text(choice.get_ref<const std::string&>()));
  return pool.AnyOf(options);
}

}  // namespace

Constraint::Constraint(const Json& schema_or_choices) : string_character_(StringCharacter(pool_)) {
  const bool is_choices = schema_or_choices.is_array();
  const std::string source = DumpJson(schema_or_choices);
  if (source.size() > kMaxSourceBytes) {
    throw InputError(fmt::format("the {} is too large: it has {}, and the limit is {}",
                                 is_choices ? "list of choices" : "schema", FormatBytes(source.size()),
                                 FormatBytes(kMaxSourceBytes)));
  }
  whole_ = is_choices ? ChoicesOf(schema_or_choices, pool_) : DocumentsOf(ReadSchemas(schema_or_choices)[0], pool_);
  compiled_size_ = pool_.size();
  digest_ = HexDigest(HashFunction::kSha256, {source});
}

void Constraint::Forget() {
  pool_.Truncate(compiled_size_);
  ++epoch_;
}

std::shared_ptr<Constraint> ConstraintCache::Get(const Json& schema_or_choices) {
  constexpr size_t kMaxSize = 200'000;  // In expressions and bytes of source: about 20 MB.
  std::string source = DumpJson(schema_or_choices);
  if (const auto known = compiled_.find(source); known != compiled_.end()) return known->second;
  if (size_ > kMaxSize) *this = {};
  auto constraint = std::make_shared<Constraint>(schema_or_choices);
  size_ += constraint->pool().size() + source.size();
  compiled_.emplace(std::move(source), constraint);
  return constraint;
}

Matcher::Matcher(std::shared_ptr<Constraint> constraint, Padding padding)
    : constraint_(std::move(constraint)), padding_(padding) {}

void Matcher::Feed(std::string_view bytes) {
  state_ = constraint_->pool().After(state(), bytes);
  bytes_ += bytes;
}

Expression Matcher::state() {
  if (std::exchange(epoch_, constraint_->epoch()) != constraint_->epoch()) {
    state_ = constraint_->pool().After(Start(), bytes_);
  }
  return state_;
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
