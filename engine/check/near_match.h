#ifndef ROTE_ENGINE_CHECK_NEAR_MATCH_H_
#define ROTE_ENGINE_CHECK_NEAR_MATCH_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/engine.h"
#include "engine/request/request.h"

namespace rote {

// How far a token was below the one that greedy decoding would take in its place.
struct Gap {
  float nats = 0;
  int position = 0;  // In the answer. One past its tokens stands for its end.
};

// Feeds `answer` after the request's prompt, on an idle engine, and gives its widest gap, after penalties and the
// constraint. A label is weighed whole. Unless the length or a stop string ends the answer, the end-of-text token must
// be near the best too. Throws InputError, which calls the answer `name`, if the request could not give this answer on
// any device or the model's logits are not finite.
Gap WidestGap(const Request& request, std::span<const int32_t> answer, std::string_view name, Engine& engine);

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_NEAR_MATCH_H_
