#ifndef ROTE_ENGINE_DRAFT_MODEL_H_
#define ROTE_ENGINE_DRAFT_MODEL_H_

#include <memory>

#include "engine/draft/drafter.h"

namespace rote {

// Throws InputError unless both have the same tokens. Either may have more rows of padding.
void RefuseOtherVocabulary(const Model& model, const Model& draft);

// Guesses with a smaller model, in an engine and a back end of its own. It samples under the answer's settings, mask
// and noise, so that where the two models agree so do their tokens, at any temperature.
std::unique_ptr<ModelDrafter> MakeDraftModel(LoadedModel& draft, int sequences, int sequence_length);

}  // namespace rote

#endif  // ROTE_ENGINE_DRAFT_MODEL_H_
