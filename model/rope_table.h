#ifndef ROTE_MODEL_ROPE_TABLE_H_
#define ROTE_MODEL_ROPE_TABLE_H_

#include <array>
#include <span>
#include <vector>

#include "model/spec.h"

// Rows for HeadTransform::cos_sin.
namespace rote {

// A time, a row and a column. Text has its position in all three.
using GridPosition = std::array<int, 3>;

// Rows [first, end) of the table. LongRoPE's has the rows for short sequences first.
std::vector<float> CosSin(const RopeSpec& rope, int first, int end);

// A row for each position.
std::vector<float> CosSin(const RopeSpec& rope, std::span<const GridPosition> positions);

}  // namespace rote

#endif  // ROTE_MODEL_ROPE_TABLE_H_
