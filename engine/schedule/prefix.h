#ifndef ROTE_ENGINE_SCHEDULE_PREFIX_H_
#define ROTE_ENGINE_SCHEDULE_PREFIX_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/schedule/image_span.h"

namespace rote {

// The SHA-256 of all that decides a prompt's cache up to the end of one of its pages.
using Prefix = std::array<uint64_t, 4>;

// One for each whole page of `prompt`. Sequences of different variants have none in common.
std::vector<Prefix> PrefixesOf(std::span<const int32_t> prompt, std::span<const ImageSpan> images, int variant);

// How many pages two prompts have in common.
int CommonPages(std::span<const Prefix> one, std::span<const Prefix> other);

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_PREFIX_H_
