#ifndef ROTE_ENGINE_CONSTRAINT_OVERLAP_H_
#define ROTE_ENGINE_CONSTRAINT_OVERLAP_H_

#include <functional>
#include <set>
#include <string_view>

#include "engine/constraint/schema.h"

namespace rote {

// What rote writes for some schemas, none of which has a branch left to choose.
struct Written {
  const Schemas& schemas;
  uint8_t types = 0;
  const std::set<std::string_view>* names = nullptr;  // If not null, an object has no other properties.
};

// False only if nothing that is written can satisfy `other`. It tells `spend` of its work.
bool MayOverlap(const Written& written, const Schema& other, const std::function<void(size_t)>& spend);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_OVERLAP_H_
