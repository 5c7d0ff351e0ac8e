#include "tests/fuzz/fuzzer.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

namespace rote::fuzz {
namespace {

struct ScratchFolder {
  ScratchFolder() { Require(mkdtemp(path.data()) != nullptr, "a temporary folder can be made"); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "rote-fuzz-XXXXXX";
};

}  // namespace

bool Accepts(std::string_view input) {
  try {
    Fuzz(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::filesystem::path WriteFile(std::string_view name, std::string_view bytes) {
  static const ScratchFolder folder;
  const std::filesystem::path path = std::filesystem::path(folder.path) / name;
  Require((std::ofstream(path, std::ios::binary) << bytes).flush().good(), "the input can be written");
  return path;
}

std::string_view Cut(std::string_view& input, char separator) {
  const std::string_view part = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

}  // namespace rote::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rote::fuzz::Accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
