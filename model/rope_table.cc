#include "model/rope_table.h"

#include <cmath>
#include <unordered_map>

namespace rote {

std::vector<float> CosSin(const RopeSpec& rope, int first, int end) {
  std::vector<float> cos_sin;
  for (int row = first; row < end; ++row) {
    const bool is_short = row < rope.short_length;
    const int position = is_short ? row : row - rope.short_length;
    for (const float frequency : is_short ? rope.short_frequencies : rope.frequencies) {
      // Rounded to float32, as in training.
      const float angle = static_cast<float>(position) * frequency;
      cos_sin.insert(cos_sin.end(), {std::cos(angle) * rope.magnitude, std::sin(angle) * rope.magnitude});
    }
    while (cos_sin.size() % rope.head_dim != 0) cos_sin.insert(cos_sin.end(), {1, 0});  // Pairs that are not rotated.
  }
  return cos_sin;
}

std::vector<float> CosSin(const RopeSpec& rope, std::span<const GridPosition> positions) {
  std::unordered_map<int, std::vector<float>> plain_rows;
  std::vector<float> cos_sin;
  cos_sin.reserve(positions.size() * rope.head_dim);
  for (const GridPosition& position : positions) {
    std::array<const float*, 3> of_axis = {};
    for (size_t axis = 0; axis < position.size(); ++axis) {
      std::vector<float>& row = plain_rows[position[axis]];
      if (row.empty()) row = CosSin(rope, position[axis], position[axis] + 1);
      of_axis[axis] = row.data();
    }
    for (int i = 0; i < rope.head_dim; ++i) {
      cos_sin.push_back(of_axis[i / 2 < std::ssize(rope.axes) ? rope.axes[i / 2] : 0][i]);
    }
  }
  return cos_sin;
}

}  // namespace rote
