#include "engine/rows/row.h"

namespace rote {

size_t Row::bytes() const {
  constexpr size_t kBytesPerItem = 64;
  size_t items = other_keys.size();
  for (const SharedJson& tree :
       {fields.messages, fields.template_args, fields.schema, fields.choices, fields.response_format, fields.tools}) {
    if (tree) items += SizeOf(*tree).items;
  }
  for (const auto* texts : {&fields.images, &fields.stop}) items += *texts ? (*texts)->size() : 0;
  return text_bytes + (items * kBytesPerItem);
}

}  // namespace rote
