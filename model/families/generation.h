#ifndef ROTE_MODEL_FAMILIES_GENERATION_H_
#define ROTE_MODEL_FAMILIES_GENERATION_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "kernels/sampling.h"
#include "model/support/config.h"

namespace rote {

struct GenerationDefaults {
  bool sample = false;  // `do_sample`. If false, decoding is greedy until the user gives a sampling flag.
  // What applies once sampling is on. The repetition penalty applies to greedy decoding too.
  SamplingSettings settings = {.temperature = 1, .top_k = 50};
  std::vector<int32_t> end_tokens;  // Every eos_token_id of config.json and generation_config.json.
  std::vector<int32_t> suppressed_tokens;
  int min_tokens = 0;
  // "FILE: KEY is VALUE", for a way of decoding that rote lacks. A request must then choose its own.
  std::string unapplied;
};

// Changes the settings that `config` has, under the names of generation_config.json.
void ReadSampling(const Config& config, SamplingSettings& settings);

// From generation_config.json or, without one, from config.json.
GenerationDefaults ReadGenerationDefaults(const std::filesystem::path& folder);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_GENERATION_H_
