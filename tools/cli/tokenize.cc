#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/request/prompt.h"
#include "tools/cli/commands.h"
#include "tools/cli/fetch.h"
#include "tools/cli/log.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kTokenizeNotes = R"(
Examples:
  printf 'Hello' | rote tokenize
  echo '[19556]' | rote tokenize --decode
  echo '{"messages":[{"role":"user","content":"Hi"}]}' | rote tokenize --chat --text)";

struct TokenizeOptions {
  ModelChoice model;
  std::vector<GivenFlag> request;
  bool no_special = false;
  bool decode = false;
  bool chat = false;
  bool text = false;
};

std::unique_ptr<Tokenizer> RequireTokenizer(const ModelLocation& location) {
  if (std::unique_ptr<Tokenizer> tokenizer = LoadTokenizer(location)) return tokenizer;
  throw ModelError(fmt::format("{} has {}", location.path().string(),
                               location.gguf.empty() ? "neither tokenizer.json nor tokenizer.model" : "no vocabulary"));
}

// A pipe gets the exact text. On a terminal, the shell's prompt gets its own line.
void PrintText(const std::string& text) {
  WriteStdout(IsTerminal(STDOUT_FILENO) && !text.ends_with('\n') ? text + "\n" : text);
}

std::string DecodeStdin(const Tokenizer& tokenizer) {
  const std::vector<int32_t> tokens = ParseTokenIds(ReadTextInput("-"), "stdin");
  const auto unknown = std::ranges::find_if(tokens, [&](int32_t token) { return token >= tokenizer.size(); });
  if (unknown != tokens.end()) {
    Log(LogLevel::kWarning, fmt::format("id {} has no text; the tokenizer has {} tokens", *unknown, tokenizer.size()));
  }
  return Decode(tokenizer, tokens, {.keep_special = true});
}

PromptText RenderStdin(const ModelLocation& location, const RequestFields& defaults) {
  JsonObject object;
  object.Read(ReadTextInput("-"), {.subject = "the request", .non_finite = true});
  for (const char* key : {"id", "metadata"}) object.Take(key);
  RequestFields own;
  TakeSettings(object, own);
  const ImageOrigins origins(own, {});
  RequestFields fields = WithDefaults(std::move(own), defaults);
  if (fields.prompt_token_ids) throw InputError("prompt_token_ids has no text; give prompt or messages");
  const ImageSupport support = LoadImageSupport(location);
  ImageLoader images(support);
  PromptText prompt = RenderPrompt(fields, LoadChatTemplate(location).get(), origins, images);
  if (prompt.raw && fields.raw != true) Log(LogLevel::kInfo, kNoTemplateNote);
  for (const JsonMember& member : object.members()) {
    Log(LogLevel::kWarning, fmt::format("the key {} is no setting, and has no effect", AbridgeJson(member.key)));
  }
  return prompt;
}

int Tokenize(const TokenizeOptions& options) {
  if (!options.chat && !options.request.empty()) {
    throw InputError(fmt::format("{} needs --chat", options.request.front().setting->flag.name));
  }
  const RequestFields defaults = RequestDefaults(options.request);
  const ModelLocation location = FetchModel(options.model, ModelFiles::kWithoutWeights);
  AnnounceIfDefault(options.model);
  if (options.text) {
    PrintText(RenderStdin(location, defaults).text.text);
    return kExitDone;
  }
  const std::unique_ptr<Tokenizer> tokenizer = RequireTokenizer(location);
  if (options.decode) {
    PrintText(DecodeStdin(*tokenizer));
    return kExitDone;
  }
  const PromptText prompt =
      options.chat ? RenderStdin(location, defaults) : PromptText{.text = {.text = ReadInput("-")}, .raw = true};
  const std::vector<int32_t> ids = tokenizer->Encode(prompt.text, /*add_special=*/prompt.raw && !options.no_special);
  WriteStdout(fmt::format("[{}]\n", fmt::join(ids, ",")));
  return kExitDone;
}

}  // namespace

void AddTokenize(Command program) {
  const auto options = std::make_shared<TokenizeOptions>();
  Command command = program.AddCommand("tokenize", "Turn stdin's bytes into token ids, or back", kTokenizeNotes,
                                       [options] { return Tokenize(*options); });
  AddModelFlag(command, options->model);
  command.AddSwitch("--no-special", "Add no BOS", options->no_special);
  const Flag chat = command.AddSwitch("--chat", "Read a request object and apply the chat template", options->chat);
  command.AddSwitch("--text", "Print the rendered prompt in place of its ids", options->text).Needs(chat);
  command.AddSwitch("--decode", "Read ids and print their text", options->decode).Excludes(chat);
  AddRequestFlags(command, "With --chat", SettingFlag::Group::kPrompt, options->request);
}

}  // namespace rote
