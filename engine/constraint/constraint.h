#ifndef ROTE_ENGINE_CONSTRAINT_CONSTRAINT_H_
#define ROTE_ENGINE_CONSTRAINT_CONSTRAINT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/constraint/expressions.h"
#include "engine/constraint/labels.h"
#include "model/support/json.h"

namespace rote {

// The texts that an answer may be. Matching adds to its automaton, so any thread may compile one or read its digest
// and choices, but only one may match.
class Constraint {
 public:
  // Takes a JSON Schema, a list of strings to choose from, or a regular expression. Throws InputError that says why
  // rote cannot honour it.
  explicit Constraint(const Json& given);

  [[nodiscard]] const std::string& digest() const { return digest_; }
  [[nodiscard]] Expression whole() const { return whole_; }
  [[nodiscard]] Expression string_character() const { return string_character_; }
  Expressions& pool() { return pool_; }
  bool Accepts(std::string_view text) { return pool_.MatchesEmpty(pool_.After(whole_, text)); }

  [[nodiscard]] bool is_choices() const { return is_choices_; }
  [[nodiscard]] bool has_labels() const { return is_choices_ || values_.size() > 1; }
  [[nodiscard]] const std::vector<std::string>& choices() const { return values_; }
  // Every call of these must give the same model. `opening` is the bytes of a token up to the fork.
  std::shared_ptr<const Labels> ChoiceLabels(const Model& model, bool continues_text);
  std::shared_ptr<const Labels> ValueLabels(Expression fork, std::string_view opening, const Model& model,
                                            const TokenIndex& index);
  [[nodiscard]] int most_label_tokens() const;

  // Frees what matching has added. States from an earlier epoch are void.
  void Forget();
  [[nodiscard]] int64_t epoch() const { return epoch_; }

 private:
  Expressions pool_;
  Expression string_character_;
  bool is_choices_;
  std::vector<std::string> values_;  // The choices, each once, or the strings that marks name.
  std::map<bool, std::shared_ptr<const Labels>> choice_labels_;
  std::map<std::pair<std::vector<uint32_t>, std::string>, std::shared_ptr<const Labels>> value_labels_;
  Expression whole_;
  size_t compiled_size_;
  std::string digest_;
  int64_t epoch_ = 0;
};

// Lets rows share what was compiled for the rows shortly before.
class ConstraintCache {
 public:
  std::shared_ptr<Constraint> Get(const Json& given);

 private:
  std::unordered_map<std::string, std::shared_ptr<Constraint>> compiled_;
  size_t size_ = 0;
};

// Follows one answer through a constraint.
class Matcher {
 public:
  // What the decoder drops from the start of the answer, and the model may so write there.
  enum class Padding : uint8_t { kNone, kSpace, kLineBreaks };

  Matcher(std::shared_ptr<Constraint> constraint, Padding padding);

  void Feed(std::string_view bytes);
  // Lets only a quote come next, though the string so far may start a longer value.
  void CloseString() { closes_string_ = true; }

  // What may follow: kEmptyText if the answer is complete, and kNoText if it has left the constraint.
  Expression state();
  bool may_end() { return constraint_->pool().MatchesEmpty(state()); }
  [[nodiscard]] const std::shared_ptr<Constraint>& constraint() const { return constraint_; }

 private:
  Expression Start();

  std::shared_ptr<Constraint> constraint_;
  Padding padding_;
  std::string bytes_;  // To find the state again in a new epoch.
  Expression state_ = kNoText;
  int64_t epoch_ = -1;
  bool closes_string_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_CONSTRAINT_H_
