#ifndef ROTE_MODEL_FAMILIES_GGUF_SPEC_H_
#define ROTE_MODEL_FAMILIES_GGUF_SPEC_H_

#include "model/families/generation.h"
#include "model/spec.h"
#include "model/weights/gguf.h"

namespace rote {

// Throws ModelError that names an unknown architecture, or a key or tensor that rote cannot honour.
ModelSpec ReadModelSpec(const GgufFile& file);

// The sampling settings. GGUF does not say whether to sample, and the end tokens belong to its vocabulary.
GenerationDefaults ReadGenerationDefaults(const GgufFile& file);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_GGUF_SPEC_H_
