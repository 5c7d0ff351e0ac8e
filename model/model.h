#ifndef ROTE_MODEL_MODEL_H_
#define ROTE_MODEL_MODEL_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/chat/chat_template.h"
#include "model/families/families.h"
#include "model/families/generation.h"
#include "model/hub/hub.h"
#include "model/spec.h"
#include "model/thinking_marks.h"
#include "model/tokenizer/tokenizer.h"
#include "model/vision/image_support.h"
#include "model/weights/checkpoint.h"
#include "model/weights/decoder_weights.h"

namespace rote {

struct SettingsFile {
  std::string name;
  std::filesystem::path path;
  FileStamp stamp;
};

// A model's files, opened and checked against each other. Nothing here is on a device.
struct Model {
  ModelLocation location;
  std::vector<SettingsFile> settings_files;  // Those of its folder and its adapter's, before they were read.
  ModelSpec spec;
  GenerationDefaults defaults;          // Its end tokens include the tokenizer's.
  std::unique_ptr<Checkpoint> adapter;  // May be null. `checkpoint` has it merged in.
  std::unique_ptr<Checkpoint> checkpoint;
  std::optional<Quantisation> quantisation;  // To apply while loading.
  WeightSummary weights;
  std::unique_ptr<Tokenizer> tokenizer;         // May be null.
  std::unique_ptr<ChatTemplate> chat_template;  // May be null.
  ImageSupport images;
  WeightSummary vision_weights;             // They are among `weights`.
  std::optional<WeightSummary> draft_head;  // Not among them.
  std::optional<ThinkingMarks> thinking;

  [[nodiscard]] bool takes_images() const { return images.connector != nullptr; }
  // All that hold tensors.
  [[nodiscard]] std::vector<const Checkpoint*> Checkpoints() const;
};

Model OpenModel(const ModelLocation& location, std::optional<Quantisation> quantisation = {});

// For work that needs no weights. The first two are null if the model has none.
std::unique_ptr<Tokenizer> LoadTokenizer(const ModelLocation& location);
std::unique_ptr<ChatTemplate> LoadChatTemplate(const ModelLocation& location);
ImageSupport LoadImageSupport(const ModelLocation& location);

// Throws the ModelError that OpenModel would, as far as a folder's small files or the header of one GGUF part show it.
// For a header that is not all there, that is TruncatedFile.
void RefuseUnlessSupported(const ModelLocation& location);

}  // namespace rote

#endif  // ROTE_MODEL_MODEL_H_
