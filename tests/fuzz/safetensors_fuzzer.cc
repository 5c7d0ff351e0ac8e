// The input is the header, a NUL and the tensors' bytes, so that changes to the header keep its length right. An input
// that does not start with a brace is the whole file.

#include <cstdint>
#include <string>
#include <tuple>

#include "model/weights/checkpoint.h"
#include "tests/fuzz/fuzzer.h"

void rote::fuzz::Fuzz(std::string_view input) {
  std::string bytes;
  if (input.starts_with('{')) {
    const std::string_view header = Cut(input, '\0');
    const uint64_t length = header.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(header);
  }
  bytes += input;
  const auto checkpoint = Checkpoint::OpenFolder(WriteFile("model.safetensors", bytes).parent_path());
  for (const std::string& name : checkpoint->Names()) {
    const std::span<const std::byte> stored = checkpoint->Bytes(name);
    const std::string_view text(reinterpret_cast<const char*>(stored.data()), stored.size());
    Require(bytes.find(text) != std::string::npos, "a tensor is a part of the file");
  }
  Require(checkpoint->Get("matrix", {2, 3}).bytes() == checkpoint->Bytes("matrix").size(), "the shape fits the bytes");
  std::ignore = checkpoint->Get("vector", {2});
}
