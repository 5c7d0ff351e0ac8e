#include "model/families/families.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "model/families/generation.h"
#include "model/support/json.h"
#include "tests/model/support/scratch_folder.h"

namespace rote {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::Pointwise;

ModelSpec SpecOf(const std::string& json) { return SpecFromConfig(Config(ParseJson(json), "config")); }

std::vector<int> Windows(const ModelSpec& spec) {
  std::vector<int> windows(spec.layers.size());
  std::ranges::transform(spec.layers, windows.begin(),
                         [](const LayerSpec& layer) { return layer.attention.scores.window; });
  return windows;
}

class FamiliesTest : public ScratchFolderTest {
 protected:
  // The keys replace those of an otherwise empty Llama config.
  [[nodiscard]] ModelSpec Llama(const std::string& keys) const {
    Write("config.json", R"({"model_type":"llama")" + (keys.empty() ? "" : "," + keys) + "}");
    return ReadModelSpec(folder);
  }

  [[nodiscard]] std::vector<float> Frequencies(const std::string& keys) const {
    return Llama(keys).ropes[0].frequencies;
  }
};

TEST_F(FamiliesTest, AbsentAndNullKeysTakeTheDefaults) {
  const ModelSpec spec = Llama(R"("head_dim":null,"rope_scaling":null,"sliding_window":null)");
  EXPECT_EQ(spec.family, "llama");
  EXPECT_THAT((std::vector{spec.vocab, spec.hidden, spec.layers[0].mlp.width, static_cast<int>(spec.layers.size()),
                           spec.context}),
              ElementsAre(32000, 4096, 11008, 32, 2048));
  EXPECT_THAT(spec.layers[0].attention.heads, FieldsAre(32, 32, 128));
  EXPECT_EQ(spec.norm_epsilon, 1e-6F);
  EXPECT_FALSE(spec.tied_embeddings || spec.layers[0].attention.qkv_bias || spec.layers[0].attention.output_bias ||
               spec.layers[0].mlp.bias);
  ASSERT_EQ(spec.ropes[0].frequencies.size(), 64);
  EXPECT_FLOAT_EQ(spec.ropes[0].frequencies[32], 0.01F);  // 10000^(-1/2)
}

TEST_F(FamiliesTest, ExplicitHeadDimSetsTheScaleAndTheRope) {
  const ModelSpec spec = Llama(R"("hidden_size":64,"num_attention_heads":8,"head_dim":16,"attention_bias":true)");
  EXPECT_THAT(spec.layers[0].attention.heads, FieldsAre(8, 8, 16));
  EXPECT_EQ(spec.layers[0].attention.scores.scale, 0.25F);
  EXPECT_EQ(spec.ropes[0].frequencies.size(), 8);
  EXPECT_TRUE(spec.layers[0].attention.qkv_bias && spec.layers[0].attention.output_bias && !spec.layers[0].mlp.bias);
}

TEST_F(FamiliesTest, RopeFrequenciesAreThoseOfTransformers) {
  for (const std::string name : {"tiny-llama", "tiny-llama-odd"}) {
    const Json expected = ReadModelJsonObject("tests/data/expected/" + name + ".json");
    EXPECT_THAT(ReadModelSpec("tests/data/models/" + name).ropes[0].frequencies,
                Pointwise(FloatEq(), expected.at("rope_frequencies").get<std::vector<float>>()));
  }
}

TEST_F(FamiliesTest, RopeKeysRankAsInTransformers) {
  const std::string llama3 = R"("rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4)";
  const std::string length = R"("original_max_position_embeddings":)";
  const auto expected = Frequencies(R"("rope_parameters":{"rope_theta":5e5,)" + length + "512," + llama3 + "}");
  EXPECT_NE(expected, Frequencies(R"("rope_theta":5e5)"));
  const std::vector<std::string> equivalents = {
      R"("rope_theta":5e5,"rope_scaling":{)" + length + "512," + llama3 + "}",
      R"("rope_theta":7,"rope_scaling":{"rope_theta":5e5,"type":"yarn",)" + length + "512," + llama3 + "}",
      R"("rope_theta":5e5,"rope_parameters":{"rope_theta":7},"rope_scaling":{)" + length + "512," + llama3 + "}",
      R"("rope_theta":5e5,"rope_scaling":{},"rope_parameters":{)" + length + "512," + llama3 + "}",
      R"("rope_theta":5e5,)" + length + R"(512,"rope_scaling":{)" + length + "64," + llama3 + "}",
      R"("rope_theta":5e5,"max_position_embeddings":512,"rope_scaling":{)" + llama3 + "}",
  };
  for (const std::string& keys : equivalents) EXPECT_EQ(Frequencies(keys), expected) << keys;
  EXPECT_EQ(Frequencies(R"("rope_scaling":{"type":"linear","factor":4})").front(), 0.25F);
}

TEST_F(FamiliesTest, RefusesByNameWhatItCannotHonour) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type":"mam\nba")", R"(model_type is "mam\nba")"},
      {R"("model_type":null)", "model_type is missing"},
      {R"("architectures":["LlamaForSequenceClassification"])", "LlamaForSequenceClassification"},
      {R"("hidden_act":"gelu")", R"(hidden_act is "gelu")"},
      {R"("is_causal":false)", "is_causal"},
      {R"("sliding_window":128)", "sliding_window is 128"},
      {R"("per_layer_config":{"0":{"intermediate_size":8}})", "per_layer_config"},
      {R"("partial_rotary_factor":0.5)", "partial_rotary_factor is 0.5"},
      {R"("rope_interleaved":true)", "rope_interleaved"},
      {R"("rope_parameters":{"partial_rotary_factor":0.5})", "rope_parameters.partial_rotary_factor"},
      {R"("rope_parameters":{"full_attention":{"rope_theta":5}})", "rope_parameters.full_attention"},
      {R"("rope_parameters":{"rope_type":"proportional"})", R"(rope_parameters.rope_type is "proportional")"},
      {R"("rope_scaling":{"type":"dynamic"})", R"(rope_scaling.type is "dynamic")"},
      {R"("rope_scaling":{"type":"linear"})", "rope_scaling.factor is missing"},
      {R"("rope_scaling":{"type":"linear","factor":0})", "rope_scaling.factor is 0"},
      {R"("rope_scaling":"linear")", "expected an object"},
      {R"("rope_theta":0)", "rope_theta is 0"},
      {R"("rms_norm_eps":-1)", "rms_norm_eps is -1"},
      {R"("hidden_size":"64")", "hidden_size"},
      {R"("hidden_size":64.5)", "hidden_size"},
      {R"("hidden_size":16)", "head_dim"},
      {R"("vocab_size":4294967297)", "vocab_size"},
      {R"("num_attention_heads":0)", "num_attention_heads"},
      {R"("num_key_value_heads":5)", "num_key_value_heads"},
      {R"("head_dim":7)", "head_dim"},
      {R"("tie_word_embeddings":"false")", "tie_word_embeddings"},
      {R"("num_local_experts":8)", "mixture-of-experts"},
      {R"("rope_scaling":{"type":"longrope","long_factor":[1,2]})", "rope_scaling.long_factor is [1,2]"},
      {R"("model_type":"mistral","layer_types":["full_attention"])", "layer_types"},
      {R"("model_type":"mistral","num_hidden_layers":1,"layer_types":["chunked_attention"])", "chunked_attention"},
      {R"("model_type":"mistral","sliding_window":0)", "sliding_window is 0"},
      {R"("model_type":"gemma2","hidden_activation":"gelu")", "hidden_activation"},
      {R"("model_type":"gemma3","text_config":{"use_bidirectional_attention":true})", "text_config.use_bidi"},
      {R"("model_type":"gemma3_text","rope_parameters":{"rope_theta":5})", "rope_parameters"},
      {R"("model_type":"phi3","rope_scaling":{"type":"linear","factor":2})", "rope_scaling.type"},
      {R"("model_type":"phi3","partial_rotary_factor":0.1)", "partial_rotary_factor is 0.1"},
      {R"("model_type":"smollm3","no_rope_layers":[1])", "no_rope_layers"},
      {R"("model_type":"granitemoehybrid","num_hidden_layers":2,"layer_types":["attention","mamba"])", "Mamba"},
      {R"("model_type":"granitemoehybrid","num_hidden_layers":1,"layer_types":["attention"])", "num_local_experts"},
      {R"("model_type":"granite","residual_multiplier":0)", "residual_multiplier is 0"},
      {",", "not valid JSON"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT(Refusal([&] { std::ignore = Llama(refused.first); }), HasSubstr(refused.second));
  }
}

TEST_F(FamiliesTest, NestedGemma3ConfigLeavesKeysToTheFamily) {
  const ModelSpec spec = SpecOf(R"({"model_type":"gemma3","text_config":{"hidden_size":2560,"intermediate_size":10240,
      "num_hidden_layers":34,"rope_scaling":{"factor":8,"rope_type":"linear"},"sliding_window":1024}})");
  EXPECT_THAT(spec.layers[0].attention.heads, FieldsAre(8, 4, 256));
  EXPECT_EQ(spec.layers[0].attention.scores.scale, 0.0625F);
  EXPECT_TRUE(spec.tied_embeddings);
  EXPECT_THAT(spec.cache_groups, ElementsAre(FieldsAre(1024, 29 * 2048), FieldsAre(0, 5 * 2048)));
  for (int layer = 0; layer < 34; ++layer) {
    const AttentionSpec& attention = spec.layers.at(layer).attention;
    const bool is_global = layer % 6 == 5;
    EXPECT_EQ(attention.scores.window, is_global ? 0 : 1024);
    EXPECT_EQ(spec.cache_groups.at(attention.cache_group).window, attention.scores.window);
    EXPECT_FLOAT_EQ(spec.ropes.at(attention.rope.value_or(-1)).frequencies[64],
                    is_global ? 1e-3F / 8 : 1e-2F);  // theta^(-1/2)
  }
}

TEST_F(FamiliesTest, WindowsFollowEachFamilysRule) {
  const std::vector<std::pair<std::string, std::vector<int>>> cases = {
      {R"("mistral")", {4096, 4096, 4096, 4096}},
      {R"("mistral","sliding_window":null)", {0, 0, 0, 0}},
      {R"("qwen2","sliding_window":8,"max_window_layers":1)", {0, 0, 0, 0}},
      {R"("qwen3","use_sliding_window":true,"max_window_layers":1)", {0, 4096, 4096, 4096}},
      {R"("gemma2")", {4096, 0, 4096, 0}},
      {R"("phi3")", {0, 0, 0, 0}},
      {R"("smollm3","sliding_window":8)", {0, 0, 0, 0}},
      {R"("smollm3","sliding_window":8,"use_sliding_window":true)", {0, 0, 0, 8}},
  };
  for (const auto& [keys, windows] : cases) {
    EXPECT_EQ(Windows(SpecOf(R"({"num_hidden_layers":4,"model_type":)" + keys + "}")), windows) << keys;
  }
}

TEST_F(FamiliesTest, PublishedConfigsAreReadOrRefusedByName) {
  const char* outside = std::getenv("ROTE_OUTSIDE_DATA");
  if (outside == nullptr || *outside == '\0') GTEST_SKIP() << "ROTE_OUTSIDE_DATA is not set";
  const auto read = [&](const std::string& name) {
    Write("config.json", ReadWholeFile(std::filesystem::path(outside) / "configs" / (name + ".json")));
    return ReadModelSpec(folder);
  };
  EXPECT_THAT(read("Meta-Llama-3.1-8B").layers[0].attention.heads, FieldsAre(32, 8, 128));
  EXPECT_THAT(read("Qwen3-0.6B").layers[0].attention.heads, FieldsAre(16, 8, 128));
  EXPECT_EQ(Windows(read("Qwen3-8B")), std::vector<int>(36, 0));
  EXPECT_THAT(read("Qwen3-30B-A3B").layers.back().experts, testing::Optional(FieldsAre(128, 8, 768)));
  EXPECT_THAT(read("../next/configs/Qwen3.5-35B-A3B").layers[0].experts, testing::Optional(FieldsAre(256, 8, 512)));
  const ModelSpec hybrid = read("../next/configs/Qwen3.5-27B");
  EXPECT_THAT(hybrid.layers[0].delta_net, testing::Optional(FieldsAre(16, 48, 128, 128, false)));
  EXPECT_THAT(hybrid.cache_groups, ElementsAre(FieldsAre(0, 16 * 2 * 4 * 256)));
  EXPECT_EQ(hybrid.state_floats, 48 * (DeltaShape{16, 48, 128, 128}.state_floats()));
  EXPECT_THAT(hybrid.ropes[0].frequencies, testing::SizeIs(32));
  EXPECT_THAT(read("Qwen3-32B-FP8").layers, testing::SizeIs(64));

  const ModelSpec small = read("../next/configs/gemma-4-E2B-it");
  EXPECT_THAT(small.cache_groups, ElementsAre(FieldsAre(512, 12 * 2 * 256), FieldsAre(0, 3 * 2 * 512)));
  EXPECT_EQ(small.layers[15].attention.reads_layer, 13);
  EXPECT_EQ(small.layers[34].attention.reads_layer, 14);
  EXPECT_EQ(small.layers[15].mlp.width, 2 * 6144);
  const ModelSpec dense = read("../next/configs/Gemma-4-31B-IT-NVFP4");
  EXPECT_THAT(dense.cache_groups, ElementsAre(FieldsAre(1024, 400 << 10), FieldsAre(0, 40 << 10)));
  EXPECT_EQ(std::ranges::count(dense.ropes[0].frequencies, 0), 256 - 64);
  EXPECT_THAT(read("../next/configs/gemma-4-26B-A4B").layers[0].experts, testing::Optional(FieldsAre(128, 8, 704)));
  EXPECT_THAT(read("../next/configs/gpt-oss-20b").layers[0].experts, testing::Optional(FieldsAre(32, 4, 2880)));
  for (const char* name : {"Qwen3-VL-2B-Instruct", "Qwen3-VL-8B-Instruct"}) {
    EXPECT_EQ(std::ranges::count(read(std::string("../next/configs/") + name).ropes[0].axes, 1), 20);
  }
  for (const char* name : {"Qwen3-30B-A3B-FP8", "Qwen3.5-0.8B", "Qwen3.6-27B-NVFP4"}) {
    EXPECT_FALSE(read(std::string("../next/configs/") + name).layers.empty());
  }
}

TEST_F(FamiliesTest, GenerationIsGreedyWithoutItsFile) {
  Write("config.json", R"({"eos_token_id":7})");
  const GenerationDefaults defaults = ReadGenerationDefaults(folder);
  EXPECT_FALSE(defaults.sample);
  EXPECT_THAT(defaults.settings, FieldsAre(1, 50, 1, 0, 1, 0, 0));
  EXPECT_THAT(defaults.end_tokens, ElementsAre(7));
}

TEST_F(FamiliesTest, GenerationTakesSettingsAndEveryEndToken) {
  Write("config.json", R"({"eos_token_id":[7,9]})");
  Write("generation_config.json", R"({"eos_token_id":[9,3],"do_sample":true,"temperature":0.5,"top_k":20,"top_p":0.75,
                                      "min_p":0.125,"repetition_penalty":1.25})");
  const GenerationDefaults defaults = ReadGenerationDefaults(folder);
  EXPECT_TRUE(defaults.sample);
  EXPECT_THAT(defaults.settings, FieldsAre(0.5, 20, 0.75, 0.125, 1.25, 0, 0));
  EXPECT_THAT(defaults.end_tokens, ElementsAre(3, 7, 9));

  for (const std::string key : {"eos_token_id", "temperature", "top_k", "top_p", "repetition_penalty", "do_sample"}) {
    Write("generation_config.json", R"({")" + key + R"(":-2})");
    EXPECT_THAT(Refusal([&] { ReadGenerationDefaults(folder); }), HasSubstr(key + " is -2"));
  }
}

}  // namespace
}  // namespace rote
