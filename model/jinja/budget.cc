#include "model/jinja/budget.h"

#include <fmt/core.h>

#include <cstdint>

namespace rote::jinja {
namespace {

constexpr int64_t kMaxMebibytes = 512;
constexpr int64_t kBytesPerBlock = 32;  // What malloc adds, at most.

struct Account {
  bool is_open = false;
  size_t steps = 0;  // The limit, or zero for none.
  size_t characters = 0;
  int64_t bytes = 0;
};

thread_local Account account;

}  // namespace

Budget::Budget() { account = {.is_open = true}; }
Budget::~Budget() { account = {}; }

void LimitSteps(size_t steps) {
  account.steps = steps;
  account.characters = 0;
}

void Spend(size_t characters) {
  account.characters += characters;
  if (account.steps > 0 && account.characters > account.steps * kCharactersPerStep) {
    Fail(fmt::format("the template takes over {} steps", account.steps));
  }
}

void TakeMemory(size_t bytes) {
  account.bytes += static_cast<int64_t>(bytes) + kBytesPerBlock;
  if (account.is_open && account.bytes > kMaxMebibytes << 20) {
    Fail(fmt::format("the template needs over {} MiB of memory", kMaxMebibytes));
  }
  Spend(kCharactersPerStep + (bytes / sizeof(char32_t)));
}

void ReturnMemory(size_t bytes) { account.bytes -= static_cast<int64_t>(bytes) + kBytesPerBlock; }

Nesting::Nesting(int& depth, int limit) : depth_(depth) {
  if (depth_ >= limit) Fail(fmt::format("the template nests or recurses over {} levels deep", limit));
  ++depth_;
}

}  // namespace rote::jinja
