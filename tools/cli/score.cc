#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "engine/answer/scoring.h"
#include "engine/request/resolver.h"
#include "engine/rows/text_stream.h"
#include "tools/cli/commands.h"
#include "tools/cli/output_file.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/stats.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kScoreNotes = R"(
Prints token_ids, logprobs (null for the first token) and perplexity. The text gets the tokenizer's BOS and no chat
template. CRLF becomes LF; to score exact bytes, pass ids from `rote tokenize`.

Examples:
  rote score essay.txt
  rote score book.txt --window 2048
  rote score --token-ids 1,15043,3186 --stepwise --logits logits.npy)";

struct ScoreOptions {
  EngineFlags engine;
  std::optional<std::string> file;
  std::optional<std::string> token_ids;
  std::optional<std::string> logits;
  std::vector<std::string> images;
  std::string encoding;
  int window = 0;  // 0: the text is scored whole.
  bool stepwise = false;
};

std::string ReadText(const ScoreOptions& options) {
  if (!options.file && IsTerminal(STDIN_FILENO)) throw InputError("no text; give a file, a pipe or --token-ids");
  const std::string path = options.file.value_or("-");
  std::error_code ignored;
  if (options.logits && std::filesystem::equivalent(path == "-" ? "/dev/stdin" : path, *options.logits, ignored)) {
    throw InputError(fmt::format("--logits would overwrite the text in {}; name another file", *options.logits));
  }
  std::string text = ReadTextInput(path, options.encoding);
  if (text.empty()) throw InputError(fmt::format("{} is empty", InputName(path)));
  return text;
}

std::vector<int32_t> Encode(const MarkedText& text, const Runtime& runtime, bool has_windows) {
  const Model& model = runtime.model;
  if (model.tokenizer == nullptr) {
    throw InputError(fmt::format("{} has neither tokenizer.json nor tokenizer.model; give the text with --token-ids",
                                 model.location.path().string()));
  }
  if (!has_windows) RefuseIfFarTooLong(text.text, "the text", *model.tokenizer, runtime.context);
  return model.tokenizer->Encode(text, /*add_special=*/true);
}

void CheckTokens(std::span<const int32_t> tokens, const Runtime& runtime, int window) {
  if (tokens.empty()) throw InputError("there are no tokens to score");
  CheckVocabulary(tokens, runtime.model.spec, runtime.model.images.connector.get());
  if (window > runtime.context) {
    throw InputError(fmt::format("--window is {}; the context holds {}", window, runtime.context));
  }
  if (window > 0 || std::ssize(tokens) <= runtime.context) return;
  throw InputError(fmt::format("the text has {} tokens; the context holds {}; add --window to score it in parts",
                               tokens.size(), runtime.context),
                   "context_length_exceeded");
}

// Version 1.0 of NumPy's format: magic, version, a 16-bit length and a Python dict, padded to a multiple of 64 bytes.
std::string NpyHeader(int rows, int cols) {
  constexpr char kDictBytes = 118;
  const std::string dict = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, cols);
  return fmt::format("\x93NUMPY\x01{0}{1}{0}{2:<{3}}\n", '\0', kDictBytes, dict, kDictBytes - 1);
}

// Whether the text starts with a token that the tokenizer puts before every text.
bool StartsWithBos(std::span<const int32_t> tokens, const Tokenizer* tokenizer) {
  if (tokenizer == nullptr) return false;
  const std::vector<int32_t> added = tokenizer->Encode({.text = "a"}, /*add_special=*/true);
  return !added.empty() && tokenizer->IsSpecial(added.front()) && added.front() == tokens.front();
}

// Each window starts half a window after the last, and scores the tokens that no earlier one had.
std::vector<TokenLogprobs> ScoreInWindows(Engine& engine, const Model& model, std::span<const int32_t> tokens,
                                          const PromptTiles& tiles, const ScoreOptions& options, OutputFile* logits) {
  const size_t window = options.window > 0 ? options.window : tokens.size();
  // Some models predict nothing well without their BOS.
  const bool repeats_bos = window < tokens.size() && StartsWithBos(tokens, model.tokenizer.get());
  std::vector<TokenLogprobs> scores;
  for (size_t first = 0;; first += window / 2) {
    const std::span<const int32_t> part = tokens.subspan(first, std::min(window, tokens.size() - first));
    const bool is_last = first + part.size() == tokens.size();
    Scoring::Text text{.tokens = {part.begin(), part.end()},
                       .first_scored = static_cast<int>(scores.size() + 1 - first)};
    if (repeats_bos) text.tokens.front() = tokens.front();
    const int shortest_prompt = tiles.spans.empty() ? text.first_scored : tiles.spans.back().end();
    text.prompt_length = options.stepwise ? shortest_prompt : static_cast<int>(part.size());

    // The next window gives the logits after this one's last token.
    size_t rows_left = part.size() - text.first_scored + (is_last ? 1 : 0);
    const Scoring::LogitsListener write = [&](std::span<const float> row) {
      if (rows_left-- > 0) logits->Write({reinterpret_cast<const char*>(row.data()), row.size_bytes()});
    };
    const Result result = engine.Run(
        std::make_unique<Scoring>(std::move(text), model.spec.vocab, 0, logits != nullptr ? write : nullptr), tiles);
    if (result.error) throw Error(*result.error);
    scores.insert(scores.end(), result.logprobs.begin(), result.logprobs.end());
    if (is_last) return scores;
  }
}

std::vector<TokenLogprobs> ScoreAndWriteLogits(Engine& engine, const Model& model, std::span<const int32_t> tokens,
                                               const PromptTiles& tiles, const ScoreOptions& options) {
  if (!options.logits) return ScoreInWindows(engine, model, tokens, tiles, options, nullptr);
  OutputFile file(*options.logits);
  file.Write(NpyHeader(static_cast<int>(tokens.size()), model.spec.vocab));
  std::vector<TokenLogprobs> scores = ScoreInWindows(engine, model, tokens, tiles, options, &file);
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

int Score(const ScoreOptions& options) {
  if (options.logits == "") throw InputError("--logits is empty; expected a file name");
  std::vector<int32_t> tokens = ParseTokenIds(options.token_ids.value_or(""), "--token-ids");
  const std::string text = options.token_ids ? "" : ReadText(options);

  const Stopwatch load_time;
  const Runtime runtime = OpenRuntime(options.engine);
  ImageLoader images(runtime.model.images, runtime.context);
  for (const std::string& source : options.images) images.Add(source, {});
  if (!options.token_ids) tokens = Encode(images.Expand({.text = text}), runtime, options.window > 0);
  CheckTokens(tokens, runtime, options.window);
  const PromptTiles tiles = images.Place(tokens);
  const int length =
      static_cast<int>(options.window > 0 ? std::min<size_t>(options.window, tokens.size()) : tokens.size());
  EngineOptions engine_options = options.engine.options;
  engine_options.kv_tokens = length;
  engine_options.prefix_cache = engine_options.speculates = false;
  LoadedModel loaded(runtime.model, *runtime.backend);
  Engine engine(loaded, engine_options,
                {.requests = 1, .longest_request = length, .scores_prompts = true, .tile_tokens = LargestTile(tiles)});
  AnnounceRuntime(runtime);
  if (options.engine.stats) PrintLoadStats(*runtime.backend, load_time.seconds());

  const Stopwatch score_time;
  const std::vector<TokenLogprobs> scores = ScoreAndWriteLogits(engine, runtime.model, tokens, tiles, options);
  if (options.engine.stats) {
    PrintScoreStats(std::ssize(tokens), score_time.seconds());
    PrintCacheStats(engine);
    PrintPoolStats(*runtime.backend);
  }
  WriteStdout(DumpJson(ScoreJson(tokens, scores, runtime.model.spec.vocab)) + "\n");
  return kExitDone;
}

}  // namespace

void AddScore(Command program) {
  const auto options = std::make_shared<ScoreOptions>();
  Command command = program.AddCommand("score", "Print a text's log-probabilities and perplexity", kScoreNotes,
                                       [options] { return Score(*options); });
  const Flag file = command.AddText("FILE", "", "The text (default: stdin)", options->file);
  command.AddText("--token-ids", "1,2,...", "The text as token ids", options->token_ids).Excludes(file);
  const Flag image = command.AddValue("--image", "FILE", "The image for the text's next placeholder; repeatable",
                                      [options](const std::string& text) { options->images.push_back(text); });
  command
      .AddValue("--window", "N", "Score a text of any length in windows of N tokens that overlap by half",
                [options](const std::string& text) {
                  options->window = ParseInteger(text, 2, std::numeric_limits<int>::max(), "--window");
                })
      .Excludes(image);
  command.AddText("--logits", "FILE.npy", "Write all logits, as float32 [tokens, vocabulary]", options->logits);
  command.AddSwitch("--stepwise", "Feed one token a step, through the decode path", options->stepwise);
  AddEncodingFlag(command, options->encoding);
  AddEngineFlags(command, options->engine);
  for (const char* name : {"--speculate", "--draft"}) command.Remove(name);
}

}  // namespace rote
