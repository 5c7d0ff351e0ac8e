#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/request/resolver.h"
#include "engine/scorer.h"
#include "tools/cli/commands.h"
#include "tools/cli/output_file.h"
#include "tools/cli/runtime.h"
#include "tools/cli/stats.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

std::string ReadText(const ScoreOptions& options) {
  if (!options.file && IsTerminal(STDIN_FILENO)) throw InputError("no text; give a file, a pipe or --token-ids");
  const std::string path = options.file.value_or("-");
  std::error_code ignored;
  if (options.logits && std::filesystem::equivalent(path == "-" ? "/dev/stdin" : path, *options.logits, ignored)) {
    throw InputError(fmt::format("--logits would overwrite the text in {}; name another file", *options.logits));
  }
  std::string text = ReadTextInput(path, options.encoding);
  if (text.empty()) throw InputError(fmt::format("{} is empty", path == "-" ? "stdin" : path));
  return text;
}

std::vector<int32_t> Encode(const MarkedText& text, const Runtime& runtime) {
  const Model& model = runtime.model;
  if (model.tokenizer == nullptr) {
    throw InputError(fmt::format("{} has neither tokenizer.json nor tokenizer.model; give the text with --token-ids",
                                 model.location.path().string()));
  }
  RefuseIfFarTooLong(text.text, "the text", *model.tokenizer, runtime.context);
  return model.tokenizer->Encode(text, /*add_special=*/true);
}

void CheckTokens(std::span<const int32_t> tokens, const Runtime& runtime) {
  if (tokens.empty()) throw InputError("there are no tokens to score");
  CheckVocabulary(tokens, runtime.model.spec, runtime.model.connector.get());
  if (std::ssize(tokens) <= runtime.context) return;
  throw InputError(fmt::format("the text has {} tokens; the context holds {}", tokens.size(), runtime.context),
                   "context_length_exceeded");
}

// Version 1.0 of NumPy's format: magic, version, a 16-bit length and a Python dict, padded to a multiple of 64 bytes.
std::string NpyHeader(int rows, int cols) {
  constexpr char kDictBytes = 118;
  const std::string dict = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, cols);
  return fmt::format("\x93NUMPY\x01{0}{1}{0}{2:<{3}}\n", '\0', kDictBytes, dict, kDictBytes - 1);
}

std::vector<TokenLogprobs> ScoreAndWriteLogits(Scorer& scorer, std::span<const int32_t> tokens,
                                               const PromptTiles& tiles, int vocab, const ScoreOptions& options) {
  const int length = static_cast<int>(tokens.size());
  const int shortest_prompt = tiles.spans.empty() ? 1 : tiles.spans.back().end();
  const int prompt_length = options.stepwise ? shortest_prompt : length;
  if (!options.logits) return scorer.Score(tokens, prompt_length, tiles, nullptr);

  OutputFile file(*options.logits);
  file.Write(NpyHeader(length, vocab));
  std::vector<TokenLogprobs> scores = scorer.Score(tokens, prompt_length, tiles, [&](std::span<const float> rows) {
    file.Write({reinterpret_cast<const char*>(rows.data()), rows.size_bytes()});
  });
  file.Commit();
  return scores;
}

// An image token beyond the vocabulary has no probability.
Json ScoreJson(const std::vector<int32_t>& tokens, std::span<const TokenLogprobs> scores, int vocab) {
  Json logprobs = Json::array({nullptr});
  double sum = 0;
  int count = 0;
  for (const TokenLogprobs& score : scores) {
    if (tokens[logprobs.size()] >= vocab) {
      logprobs.push_back(nullptr);
      continue;
    }
    ++count;
    logprobs.push_back(FloatJson(score.chosen.logprob));
    sum += score.chosen.logprob;
  }
  const Json perplexity = count == 0 ? Json() : Json(std::exp(-sum / count));
  return {{"token_ids", tokens}, {"logprobs", logprobs}, {"perplexity", perplexity}};
}

}  // namespace

int Score(const ScoreOptions& options) {
  if (options.logits == "") throw InputError("--logits is empty; expected a file name");
  std::vector<int32_t> tokens = ParseTokenIds(options.token_ids.value_or(""), "--token-ids");
  const std::string text = options.token_ids ? "" : ReadText(options);

  const Stopwatch load_time;
  const Runtime runtime = OpenRuntime(options.engine);
  ImageLoader images(runtime.model.connector.get(), runtime.context);
  for (const std::string& source : options.images) images.Add(source, {});
  if (!options.token_ids) tokens = Encode(images.Expand({.text = text}), runtime);
  CheckTokens(tokens, runtime);
  const PromptTiles tiles = images.Place(tokens);
  Scorer scorer(runtime.model, *runtime.backend, options.engine.options, static_cast<int>(tokens.size()));
  AnnounceRuntime(runtime);
  if (options.engine.stats) PrintLoadStats(*runtime.backend, load_time.seconds());

  const Stopwatch score_time;
  const std::vector<TokenLogprobs> scores =
      ScoreAndWriteLogits(scorer, tokens, tiles, runtime.model.spec.vocab, options);
  if (options.engine.stats) {
    PrintScoreStats(std::ssize(tokens), score_time.seconds());
    PrintPoolStats(*runtime.backend);
  }
  WriteStdout(DumpJson(ScoreJson(tokens, scores, runtime.model.spec.vocab)) + "\n");
  return kExitDone;
}

}  // namespace rote
