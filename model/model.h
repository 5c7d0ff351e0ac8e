#ifndef ROTE_MODEL_MODEL_H_
#define ROTE_MODEL_MODEL_H_

#include <memory>
#include <string>

#include "model/chat/chat_template.h"
#include "model/decoder_weights.h"
#include "model/families/families.h"
#include "model/formats/checkpoint.h"
#include "model/formats/hub.h"
#include "model/spec.h"
#include "model/tokenizer/tokenizer.h"
#include "model/vision/connector.h"

namespace rote {

// A model's files, opened and checked against each other. Nothing here is on a device.
struct Model {
  ModelLocation location;
  ModelSpec spec;
  GenerationDefaults defaults;  // Its end tokens include the tokenizer's.
  std::unique_ptr<Checkpoint> checkpoint;
  WeightSummary weights;
  std::unique_ptr<Tokenizer> tokenizer;         // May be null.
  std::unique_ptr<ChatTemplate> chat_template;  // May be null.
  std::unique_ptr<Connector> connector;         // Null unless it takes images.
};

Model OpenModel(const ModelLocation& location);

// A digest of the model's small files and of samples from each tensor. It does not depend on where the files are.
std::string Fingerprint(const Model& model);

}  // namespace rote

#endif  // ROTE_MODEL_MODEL_H_
