// The input is a quantization_config, a safetensors header and the tensors' bytes, with a NUL between each two.

#include <array>
#include <cstdint>
#include <string>

#include "kernels/quant/quantised.h"
#include "model/weights/checkpoint.h"
#include "tests/fuzz/fuzzer.h"

void rote::fuzz::Fuzz(std::string_view input) {
  constexpr int kRows = 8;
  constexpr int kCols = 192;
  WriteFile("config.json", R"({"quantization_config":)" + std::string(Cut(input, '\0')) + "}");
  const std::string_view header = Cut(input, '\0');
  const uint64_t length = header.size();
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof(length));
  bytes.append(header).append(input);
  const auto checkpoint = Checkpoint::OpenFolder(WriteFile("model.safetensors", bytes).parent_path());
  for (const std::string& name : checkpoint->Names()) {
    Require(checkpoint->Bytes(name).size() <= input.size(), "a tensor is a part of the file");
  }
  const TensorOutline outline = checkpoint->Outline("matrix.weight", {kRows, kCols});
  const HostMatrix matrix = checkpoint->Get("matrix.weight", {kRows, kCols});
  Require(matrix.dtype == outline.matrix.dtype && outline.stored_bytes <= input.size(), "the outline is the matrix's");
  std::array<float, kCols> values;
  for (int row = 0; row < kRows; ++row) DecodeRow(matrix, row, values.data(), DType::kF32);
}
