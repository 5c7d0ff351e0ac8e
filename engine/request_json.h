#ifndef ROTE_ENGINE_REQUEST_JSON_H_
#define ROTE_ENGINE_REQUEST_JSON_H_

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "engine/constraint/constraint.h"
#include "engine/prompt_images.h"
#include "engine/request.h"
#include "model/formats/json.h"
#include "model/model.h"

// From a request object to a Request. `defaults` is an object of settings that have passed CheckField; the request's
// own replace them. Faults in the request throw InputError.
namespace rote {

class RequestResolver {
 public:
  // Without max_tokens, an answer may fill `context`. A request's own image paths start from `image_folder`.
  RequestResolver(const Model& model, int context, std::filesystem::path image_folder = {})
      : model_(&model), context_(context), image_folder_(std::move(image_folder)) {}

  // It decodes images and compiles schemas, so it may take a while.
  Request Resolve(const Json& request, const Json& defaults);

 private:
  const Model* model_;
  int context_;
  std::filesystem::path image_folder_;
  ConstraintCache constraints_;
};

struct PromptText {
  MarkedText text;
  bool raw = false;  // No template made it, so the tokenizer adds its BOS.
};

// The text that Resolve would encode. `chat_template` and `connector` may be null.
PromptText RenderPrompt(const Json& request, const Json& defaults, const ChatTemplate* chat_template,
                        const Connector* connector);

// The request's checked fields over `defaults`, with image paths changed to suit a file in the folder `to`. The
// request's own start from the folder `from`.
Json MovedFields(const Json& request, const Json& defaults, const std::filesystem::path& from,
                 const std::filesystem::path& to);

// Throws InputError if the start of a long text is enough to overfill the context. Encoding it all could take many
// seconds.
void RefuseIfFarTooLong(std::string_view text, std::string_view name, const Tokenizer& tokenizer, int context);

// Throws InputError for an id that the model has no embedding for. The image token of a `connector` needs none.
void CheckVocabulary(std::span<const int32_t> tokens, const ModelSpec& spec, const Connector* connector = nullptr);

uint64_t RandomSeed();

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_JSON_H_
