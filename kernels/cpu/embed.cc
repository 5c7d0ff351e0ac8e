#include "kernels/cpu/ops.h"
#include "kernels/error.h"

namespace rote::cpu {

void Embed(Workers& workers, const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
           Matrix output) {
  workers.ForEachRow(output.rows, [&](int row) {
    int token = tokens[row] < 0 ? sampled[~tokens[row]] : tokens[row];
    if (token == kNonFiniteLogits) token = 0;
    Require(token >= 0 && token < table.outputs, "a token is in the vocabulary");
    auto part = Own(table).parts.begin();
    for (; token >= part->rows; ++part) token -= part->rows;
    DecodeRow(*part, token, output.row<float>(row), DType::kF32);
    for (float& element : std::span(output.row<float>(row), output.cols)) element *= scale;
  });
}

}  // namespace rote::cpu
