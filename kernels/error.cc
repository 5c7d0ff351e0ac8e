#include "kernels/error.h"

#include <fmt/core.h>

#include <array>
#include <cstdlib>

namespace rote {

void AbortOnBrokenInvariant(const char* invariant, const char* file, int line) {
  fmt::print(stderr, "rote: internal error at {}:{}: expected that {}\n", file, line, invariant);
  std::abort();
}

std::string FormatBytes(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

}  // namespace rote
