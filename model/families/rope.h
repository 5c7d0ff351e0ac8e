#ifndef ROTE_MODEL_FAMILIES_ROPE_H_
#define ROTE_MODEL_FAMILIES_ROPE_H_

#include "model/families/config.h"
#include "model/spec.h"

namespace rote {

// Reads either spelling: `rope_theta` beside `rope_scaling`, or `rope_parameters` with theta inside.
RopeSpec ReadRope(const Config& config, int head_dim, int context, double default_theta);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_ROPE_H_
