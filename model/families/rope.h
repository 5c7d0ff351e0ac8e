#ifndef ROTE_MODEL_FAMILIES_ROPE_H_
#define ROTE_MODEL_FAMILIES_ROPE_H_

#include <vector>

#include "model/spec.h"
#include "model/support/config.h"

namespace rote {

// Each is for the heads of the spec's first layer, and reads either spelling: `rope_theta` beside `rope_scaling`, or
// `rope_parameters` with theta inside.
RopeSpec ReadRope(const Config& config, const ModelSpec& spec, double default_theta);
RopeSpec ReadPartialRope(const Config& config, const ModelSpec& spec, double default_part);
// Without any settings it is `fallback`.
RopeSpec ReadRopeOr(const Config& config, const ModelSpec& spec, double default_theta, Json fallback);
// May also rotate part of a head, and has other names for LongRoPE.
RopeSpec ReadPhi3Rope(const Config& config, const ModelSpec& spec);
// That of the global layers, then that of the sliding ones.
std::vector<RopeSpec> ReadGemma3Ropes(const Config& config, const ModelSpec& spec);
// For one of Gemma 4's types of layer.
RopeSpec ReadGemma4Rope(const Config& config, const ModelSpec& spec, bool slides, int head_dim);

// Sets the axes by `mrope_section`: the three take turns, as far as the row's and the column's shares go.
void ReadRopeAxes(const Config& config, std::vector<int> default_sections, RopeSpec& spec);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_ROPE_H_
