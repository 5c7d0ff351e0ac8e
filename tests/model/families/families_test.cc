#include "model/families/families.h"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "model/formats/json.h"
#include "tests/model/formats/scratch_folder.h"

namespace rote {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::Pointwise;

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
  EXPECT_THAT((std::vector{spec.vocab, spec.hidden, spec.ffn, spec.layers, spec.context}),
              ElementsAre(32000, 4096, 11008, 32, 2048));
  EXPECT_THAT(spec.heads, FieldsAre(32, 32, 128));
  EXPECT_EQ(spec.norm_epsilon, 1e-6F);
  EXPECT_FALSE(spec.tied_embeddings || spec.qkv_bias || spec.attention_output_bias || spec.mlp_bias);
  ASSERT_EQ(spec.ropes[0].frequencies.size(), 64);
  EXPECT_FLOAT_EQ(spec.ropes[0].frequencies[32], 0.01F);  // 10000^(-1/2)
}

TEST_F(FamiliesTest, ExplicitHeadDimSetsTheScaleAndTheRope) {
  const ModelSpec spec = Llama(R"("hidden_size":64,"num_attention_heads":8,"head_dim":16,"attention_bias":true)");
  EXPECT_THAT(spec.heads, FieldsAre(8, 8, 16));
  EXPECT_EQ(spec.attention_scale, 0.25F);
  EXPECT_EQ(spec.ropes[0].frequencies.size(), 8);
  EXPECT_TRUE(spec.qkv_bias && spec.attention_output_bias && !spec.mlp_bias);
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
      {R"("quantization_config":{"quant_method":"awq"})", "awq"},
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
      {",", "not valid JSON"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT(Refusal([&] { std::ignore = Llama(refused.first); }), HasSubstr(refused.second));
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
