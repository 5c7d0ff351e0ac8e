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
// May also rotate part of a head, and has other names for LongRoPE.
RopeSpec ReadPhi3Rope(const Config& config, const ModelSpec& spec);
// That of the global layers, then that of the sliding ones.
std::vector<RopeSpec> ReadGemma3Ropes(const Config& config, const ModelSpec& spec);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_ROPE_H_
