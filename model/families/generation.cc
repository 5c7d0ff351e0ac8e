#include "model/families/generation.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <string_view>

#include "model/support/file.h"
#include "model/support/folder_files.h"

namespace rote {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();

struct UnappliedSetting {
  std::string_view key;
  std::optional<double> neutral = {};  // The number at which it changes nothing.
  bool is_for_sampling = false;
};

// What changes the tokens in transformers, and rote cannot do.
constexpr auto kUnappliedSettings = std::to_array<UnappliedSetting>({
    {"bad_words_ids"},
    {"begin_suppress_tokens"},
    {"dola_layers"},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"exponential_decay_length_penalty"},
    {"force_words_ids"},
    {"forced_bos_token_id"},
    {"forced_eos_token_id"},
    {"guidance_scale", 1},
    {"min_length", 0},
    {"no_repeat_ngram_size", 0},
    {"num_beams", 1},
    {"penalty_alpha", 0},
    {"sequence_bias"},
    {"stop_strings"},
    {"token_healing"},
    {"top_h", {}, true},
    {"typical_p", 1, true},
    {"watermarking_config"},
});

void AddEndTokens(const Config& config, std::vector<int32_t>& end_tokens) {
  for (const int token : config.Ints("eos_token_id", {0, kMaxInt})) end_tokens.push_back(token);
  std::ranges::sort(end_tokens);
  end_tokens.erase(std::ranges::unique(end_tokens).begin(), end_tokens.end());
}

void ReadDecoding(const Config& config, GenerationDefaults& defaults) {
  defaults.sample = config.Bool("do_sample", defaults.sample);
  ReadSampling(config, defaults.settings);
  defaults.min_tokens = config.Int("min_new_tokens", {0, kMaxInt}, defaults.min_tokens);
  for (const int token : config.Ints("suppress_tokens", {0, kMaxInt})) defaults.suppressed_tokens.push_back(token);
  for (const auto& [key, neutral, is_for_sampling] : kUnappliedSettings) {
    if (config.IsActive(key, neutral) && (defaults.sample || !is_for_sampling)) {
      defaults.unapplied = config.Describe(key);
    }
  }
}

}  // namespace

void ReadSampling(const Config& config, SamplingSettings& settings) {
  const auto read = [&](std::string_view key, Bounds<double> bounds, float& setting) {
    setting = static_cast<float>(config.Number(key, bounds, setting));
  };
  read("temperature", {0, 1e6}, settings.temperature);
  read("top_p", {1e-30, 1}, settings.top_p);
  read("min_p", {0, 1}, settings.min_p);
  read("repetition_penalty", {1e-6, 1e6}, settings.repetition_penalty);
  settings.top_k = std::max(config.Int("top_k", {-1, kMaxInt}, settings.top_k), 0);  // Some write -1 for "all".
}

GenerationDefaults ReadGenerationDefaults(const std::filesystem::path& folder) {
  GenerationDefaults defaults;
  const Config model_config(folder / kConfigFile);
  AddEndTokens(model_config, defaults.end_tokens);
  AddEndTokens(model_config.Object("text_config"), defaults.end_tokens);
  const std::filesystem::path path = folder / "generation_config.json";
  const bool has_own_file = FileExists(path);
  const Config config = has_own_file ? Config(path) : model_config;
  AddEndTokens(config, defaults.end_tokens);
  if (!has_own_file) ReadDecoding(config.Object("text_config"), defaults);
  ReadDecoding(config, defaults);
  return defaults;
}

}  // namespace rote
