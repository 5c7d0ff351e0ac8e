#ifndef ROTE_TESTS_FUZZ_FUZZER_H_
#define ROTE_TESTS_FUZZ_FUZZER_H_

#include <filesystem>
#include <string_view>

#include "kernels/error.h"

namespace rote::fuzz {

// Each NAME_fuzzer.cc defines this. Throwing Error is a clean refusal. Any other exception is a fault, and so is a
// failed Require.
void Fuzz(std::string_view input);

// Calls Fuzz, and returns false for a refusal.
bool Accepts(std::string_view input);

// Writes a file in a folder that lasts as long as the process, and returns its path.
std::filesystem::path WriteFile(std::string_view name, std::string_view bytes);

// Removes and returns what precedes the first `separator`, or all that is left.
std::string_view Cut(std::string_view& input, char separator);

}  // namespace rote::fuzz

#endif  // ROTE_TESTS_FUZZ_FUZZER_H_
