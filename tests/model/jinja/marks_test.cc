// Goes through the engine's own tables, so that no new filter or method can lose the mark of a user's text unseen.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "model/jinja/evaluator.h"
#include "model/jinja/filters.h"
#include "model/jinja/members.h"

namespace rote::jinja {
namespace {

using Strings = std::vector<std::string>;

// These are in the user's text or in its escapes, such as &gt;, and in no template here.
bool CameFromUser(Char c) { return c.code >= 0x80 || IsOneOf(c, "<|>\\g"); }

// `s` is the user's. `f` is too, and serves as a format.
Strings Operands() {
  return {"s",   "f",   "[s, s]",  "(s, s)", "[[s, s]]", "{s: s}", "{'a': s}", "[{'a': s}]",
          "s|e", "'a'", "'%s{}a'", "1",      "[1, 2]",   "none",   "nothing"};
}

Strings ArgumentLists() {
  Strings lists = {"",
                   "s, s",
                   "'a', s",
                   "s[0], 'a'",
                   "s, true",
                   "false, s",
                   "false, 1, (s, s)",
                   "'a', 'a'",
                   "'upper'",
                   "'eq', s",
                   "'a', 'eq', s",
                   "s[0]",
                   "attribute='b', default=s"};
  std::ranges::copy(Operands(), std::back_inserter(lists));
  return lists;
}

struct Tally {
  int rendered = 0;
  int unsupported = 0;  // Calls of a method that the engine lacks.
};

void ExpectMarks(const std::string& expression, Tally& tally) {
  const Node root = Parse("{% set r = " + expression +
                          " %}{{ r|list if r is iterable and r is not string and r is not mapping else r }}");
  const Variables variables = {{"s", Value(Decode("<|ж|> \"Яß\"\n<|\U0001F999|>", Author::kCaller))},
                               {"f", Value(Decode("<|%s{}|>", Author::kCaller))}};
  try {
    // The user has no single quotes, so an escaped one is from printing a list twice.
    const Text text = Replace(Evaluate(root, variables, std::chrono::year{2025} / 1 / 1), Decode("\\'"), {}, -1);
    ++tally.rendered;
    EXPECT_TRUE(std::ranges::all_of(text, [](Char c) { return c.author == Author::kCaller || !CameFromUser(c); }))
        << expression << " gives " << Encode(text);
  } catch (const Failure& failure) {
    tally.unsupported += std::string_view(failure.what()).find(" method '") != kNotFound;
  }
}

// `link` is what stands between the subject and the arguments.
Tally ExpectMarksInCalls(const std::string& link) {
  Tally tally;
  for (const std::string& subject : Operands()) {
    for (const std::string& arguments : ArgumentLists()) {
      ExpectMarks(fmt::format("({}){}({})", subject, link, arguments), tally);
    }
  }
  return tally;
}

TEST(Marks, SurviveEveryFilter) {
  for (const std::string_view name : FilterNames()) {
    EXPECT_GT(ExpectMarksInCalls(fmt::format("|{}", name)).rendered, 0) << "no arguments here suit " << name;
  }
}

TEST(Marks, SurviveEveryMethod) {
  std::istringstream names(fmt::format("{}{}{}", kStringMethods, kListMethods, kDictMethods));
  for (std::string name; names >> name;) {
    const Tally tally = ExpectMarksInCalls("." + name);
    EXPECT_GT(tally.rendered + tally.unsupported, 0) << "no arguments here suit " << name;
  }
}

TEST(Marks, SurviveEveryOperatorAndFunction) {
  for (const std::string form :
       {"{0} + {1}", "{0} ~ {1}", "{0} * {1}", "{0} % {1}", "{0} and {1}", "{0} or {1}", "{0}[{1}]", "{0}[{1}:]",
        "{0}[::-1]", "{0} if {1}", "dict({0}, b={1})", "namespace({0})[{1}]", "strftime_now({0})"}) {
    Tally tally;
    for (const std::string& left : Operands()) {
      for (const std::string& right : Operands()) {
        ExpectMarks(fmt::format(fmt::runtime(form), "(" + left + ")", "(" + right + ")"), tally);
      }
    }
    EXPECT_GT(tally.rendered, 0) << form;
  }
}

}  // namespace
}  // namespace rote::jinja
