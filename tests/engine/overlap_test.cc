// Beside a GPU the engine runs one step ahead and pads its decode steps. This makes it do so on the CPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/engine.h"
#include "engine/request/resolver.h"
#include "engine/request/result_json.h"
#include "engine/request/settings.h"
#include "kernels/cpu/cpu_backend.h"

namespace rote {
namespace {

// Downloads reach the host only when they are finished.
class QueuingBackend final : public Backend {
 public:
  [[nodiscard]] DeviceInfo Info() const override {
    DeviceInfo info = cpu_->Info();
    info.queues_work = true;
    return info;
  }

  void StartDownload(std::span<std::byte> host, const void* from) override {
    const auto* bytes = static_cast<const std::byte*>(from);
    downloads_.emplace_back(host.data(), std::vector(bytes, bytes + host.size()));
  }

  void FinishDownloads() override {
    for (const auto& [host, bytes] : std::exchange(downloads_, {})) std::ranges::copy(bytes, host);
  }

  BufferPool& pool() override { return cpu_->pool(); }
  [[nodiscard]] DType ActivationType(DType weights) const override { return cpu_->ActivationType(weights); }
  std::unique_ptr<Weight> PrepareWeight(std::span<const HostMatrix> parts, DType type, WeightUse use) override {
    return cpu_->PrepareWeight(parts, type, use);
  }
  void Reserve(std::span<const WorkLimits> stacks) override { cpu_->Reserve(stacks); }
  void Upload(void* to, std::span<const std::byte> host) override { cpu_->Upload(to, host); }
  void Copy(void* to, const void* from, size_t bytes) override { cpu_->Copy(to, from, bytes); }
  void Replay(int64_t key, const std::function<void()>& ops) override { cpu_->Replay(key, ops); }
  void Embed(const Weight& table, const int32_t* tokens, const int32_t* sampled, float scale,
             Residual& residual) override {
    cpu_->Embed(table, tokens, sampled, scale, residual);
  }
  void NormQkvRopeStore(Residual& residual, NormWeights norm, Linear qkv, const HeadTransform& transform,
                        const StepView& step, const PagedKv& kv, Matrix queries) override {
    cpu_->NormQkvRopeStore(residual, norm, qkv, transform, step, kv, queries);
  }
  void PagedAttention(Matrix queries, const PagedKv& kv, AttentionSettings settings, const StepView& step,
                      Matrix output) override {
    cpu_->PagedAttention(queries, kv, settings, step, output);
  }
  void LinearAdd(Matrix input, Linear linear, Joining joining, Residual& residual) override {
    cpu_->LinearAdd(input, linear, joining, residual);
  }
  void Blend(const float* table, const RowBlend* blends, Matrix output) override { cpu_->Blend(table, blends, output); }
  void Settle(Residual& residual) override { cpu_->Settle(residual); }
  void Join(Matrix branch, Joining joining, Matrix sums) override { cpu_->Join(branch, joining, sums); }
  void NormGatedLinear(Residual& residual, NormWeights norm, Linear linear, Gating gating, Matrix output) override {
    cpu_->NormGatedLinear(residual, norm, linear, gating, output);
  }
  void NormDeltaNet(Residual& residual, NormWeights norm, const DeltaNet& net, const LayerStates& states,
                    Matrix output) override {
    cpu_->NormDeltaNet(residual, norm, net, states, output);
  }
  void NormExpertsAdd(Residual& residual, NormWeights norm, const Experts& experts, Joining joining,
                      Matrix sums) override {
    cpu_->NormExpertsAdd(residual, norm, experts, joining, sums);
  }
  void NormProject(Residual& residual, const int32_t* rows, NormWeights norm, const Weight& weight, float cap,
                   Matrix output) override {
    cpu_->NormProject(residual, rows, norm, weight, cap, output);
  }
  [[nodiscard]] size_t Conv2dWorkspaceBytes(const ConvShape& shape, DType type) const override {
    return cpu_->Conv2dWorkspaceBytes(shape, type);
  }
  void Conv2d(const Convolution& convolution) override { cpu_->Conv2d(convolution); }
  void Sample(Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens, SampleLogprobs* logprobs,
              TokenLogprob* probes) override {
    cpu_->Sample(logits, rows, seen, tokens, logprobs, probes);
  }

 private:
  std::unique_ptr<Backend> cpu_ = MakeCpuBackend(1);
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> downloads_;
};

std::vector<Request> MixedRequests(const Model& model) {
  const Json labels = {"the tide",
                       "the",
                       "the mill runs",
                       "a",
                       "é",
                       "(a)",
                       ".",
                       "the tide comes in, and the tide goes out again, twice a day"};
  const Json array = {{"items", {{"enum", labels}}}, {"minItems", 3}, {"maxItems", 3}};
  const std::vector<Json> kinds = {{{"choices", labels}},
                                   {{"choices", labels}, {"temperature", 9}},
                                   {{"schema", array}, {"temperature", 9}},
                                   {{"schema", array}, {"max_tokens", 9}},
                                   {{"schema", {{"enum", {"the", "tide", ""}}}}},
                                   {{"continuation", labels.back()}},
                                   {{"max_tokens", 30}, {"repetition_penalty", 1.5}, {"stop", "e"}}};
  RequestResolver resolver(model, model.spec.context);
  std::vector<Request> requests;
  std::string prompt = "Go";
  for (size_t index = 0; index < 42; ++index, prompt += " on") {
    JsonObject row = JsonObject::Of(kinds[index % kinds.size()]);
    RequestFields fields{.prompt = prompt, .seed = Seed{index}, .logprobs = 2};
    TakeSettings(row, fields);
    requests.push_back(resolver.Resolve(fields, {.raw = true, .max_tokens = 120}));
  }
  return requests;
}

std::vector<std::string> Results(const Model& model, Backend& backend, const EngineOptions& options) {
  LoadedModel loaded(model, backend);
  Engine engine(loaded, options, {.longest_request = model.spec.context});
  const std::vector<Request> requests = MixedRequests(model);
  std::vector<std::string> results(requests.size());
  for (size_t index = 0; index < requests.size(); ++index) {
    const auto on_done = [&, index](const Result& result) {
      results[index] = DumpJson(ResultJson(requests[index], result, nullptr, ""));
    };
    engine.Submit(requests[index], {.on_done = on_done});
  }
  while (!engine.idle()) engine.Step();
  return results;
}

void ExpectTheSameResults(const Model& model) {
  const std::vector<std::string> in_turn = Results(model, *MakeCpuBackend(1), {.max_batch = 1, .speculates = false});
  EXPECT_GE(
      std::ranges::count_if(in_turn, [](const std::string& any) { return any.find("\"error\"") == std::string::npos; }),
      30);
  QueuingBackend draft_backend;
  LoadedModel itself(model, draft_backend);
  for (EngineOptions options :
       {EngineOptions{.max_batch = 1}, {}, {.max_batch = 7, .prefill_chunk = 17, .kv_tokens = 256}}) {
    for (const auto& [drafts, draft_model] : {std::pair<int, LoadedModel*>(0, nullptr), {3, nullptr}, {5, &itself}}) {
      options.fixed_drafts = drafts;
      options.draft_model = draft_model;
      QueuingBackend backend;
      EXPECT_EQ(Results(model, backend, options), in_turn) << drafts << " drafts in batches of " << options.max_batch;
    }
  }
}

TEST(OverlapTest, RunningAheadChangesNoResult) {
  ExpectTheSameResults(OpenModel({.folder = "tests/data/models/tiny-llama"}));
}

TEST(OverlapTest, NorWithWindowGroups) { ExpectTheSameResults(OpenModel({.folder = "tests/data/models/tiny-gemma3"})); }

TEST(OverlapTest, NorWithRecurrentStatesAndExperts) {
  Model model = OpenModel({.folder = "tests/data/models/tiny-qwen3_5_moe_text"});
  model.tokenizer = LoadTokenizer({.folder = "tests/data/models/tiny-llama"});
  ExpectTheSameResults(model);
}

TEST(OverlapTest, NorWhenTheRopeTableChanges) {
  Model model = OpenModel({.folder = "tests/data/models/tiny-llama"});
  RopeSpec& rope = model.spec.ropes.front();
  rope.short_length = 32;
  for (const float frequency : rope.frequencies) rope.short_frequencies.push_back(2 * frequency);
  ExpectTheSameResults(model);
}

}  // namespace
}  // namespace rote
