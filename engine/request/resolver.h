#ifndef ROTE_ENGINE_REQUEST_RESOLVER_H_
#define ROTE_ENGINE_REQUEST_RESOLVER_H_

#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "engine/constraint/constraint.h"
#include "engine/request/fields.h"
#include "engine/request/image_loader.h"
#include "engine/request/openai.h"
#include "engine/request/request.h"
#include "model/model.h"

// From what a request asks for to what one model will do. Faults in the request throw InputError.
namespace rote {

class RequestResolver {
 public:
  // Without max_tokens, an answer may fill `context`. `images` is for the paths that a request itself holds.
  RequestResolver(const Model& model, int context, ImageAccess images = {})
      : model_(&model), context_(context), images_(std::move(images)) {}

  // It decodes images and compiles schemas, so it may take a while. May be called from several threads.
  Request Resolve(RequestFields own, const RequestFields& defaults, std::optional<Endpoint> endpoint = std::nullopt);

 private:
  const Model* model_;
  int context_;
  ImageAccess images_;
  TileCache tiles_;
  std::once_flag finding_calls_;
  const CallSyntax* calls_ = nullptr;
  std::mutex constraints_mutex_;
  ConstraintCache constraints_;
};

SamplingSettings ResolveSampling(const RequestFields& fields, const GenerationDefaults& defaults);

// Refuses several samples that would all be equal, and a model whose own way of decoding would be ignored.
void CheckSampling(const RequestFields& fields, const GenerationDefaults& defaults);

// Throws InputError if the start of a long text is enough to overfill the context. Encoding it all could take many
// seconds.
void RefuseIfFarTooLong(std::string_view text, std::string_view name, const Tokenizer& tokenizer, int context);

// Throws InputError for an id that the model has no embedding for. The image token of a `connector` needs none.
void CheckVocabulary(std::span<const int32_t> tokens, const ModelSpec& spec, const Connector* connector = nullptr);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_RESOLVER_H_
