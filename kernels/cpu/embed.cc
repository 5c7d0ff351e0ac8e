#include "kernels/cpu/ops.h"
#include "kernels/error.h"

namespace rote::cpu {

void Embed(Workers& workers, const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
           Matrix output) {
  workers.ForEachRow(output.rows, [&](int row) {
    int token = tokens[row] < 0 ? sampled[~tokens[row]] : tokens[row];
    if (token == kNonFiniteLogits) token = 0;
    Require(token >= 0 && token < table.outputs, "a token is in the vocabulary");
    auto part = PartsOf(table).begin();
    for (; token >= part->rows; ++part) token -= part->rows;
    DecodeWeights(*part, token, 0, output.cols, output.row<float>(row));
    for (float& element : std::span(output.row<float>(row), output.cols)) element *= scale;
  });
}

}  // namespace rote::cpu
