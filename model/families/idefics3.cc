#include "model/families/family.h"

namespace rote {
namespace {

// The text half of Idefics3 and SmolVLM. The rest is in model/vision.
ModelSpec Idefics3(const Config& config) {
  const Config text = config.Object("text_config");
  if (text.String("model_type", "llama") != "llama") text.Refuse("model_type", "rote supports llama here");
  ModelSpec spec = ReadTextConfig(config, kLlama.read, /*tied_by_default=*/false);
  for (std::string* name : {&spec.names.embedding, &spec.names.final_norm, &spec.names.layer_prefix}) {
    name->insert(name->find('.'), ".text_model");
  }
  return spec;
}

}  // namespace

constinit const Family kIdefics3 = {"idefics3", Idefics3};
constinit const Family kSmolVlm = {"smolvlm", Idefics3};

}  // namespace rote
