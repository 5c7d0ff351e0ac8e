#ifndef ROTE_TOOLS_CLI_COMMANDS_H_
#define ROTE_TOOLS_CLI_COMMANDS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/flags.h"
#include "tools/cli/request_file.h"

// Each command is in the file of its name, and returns the exit code or throws.
namespace rote {

inline constexpr std::string_view kVersion = "0.1.0";

inline constexpr int kExitDone = 0;
inline constexpr int kExitSomeFailed = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitFailed = 3;

struct RunOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
  std::vector<std::string> prompts;
  std::optional<std::string> token_ids;
  std::string encoding;
  bool json = false;
};
int Run(const RunOptions& options);

struct ChatCommandOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
};
int Chat(const ChatCommandOptions& options);

struct BatchOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
  RequestFile input;
  std::optional<std::string> output;
  std::optional<std::string> samples;
  std::optional<std::string> shard;
  bool overwrite = false;
  bool unordered = false;
};
int Batch(const BatchOptions& options);

struct CheckOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
  RequestFile suite;
  std::optional<std::string> record;
  std::optional<std::string> junit;
  std::optional<std::string> tolerance;
};
int Check(const CheckOptions& options);

struct ScoreOptions {
  EngineFlags engine;
  std::optional<std::string> file;
  std::optional<std::string> token_ids;
  std::optional<std::string> logits;
  std::vector<std::string> images;
  std::string encoding;
  bool stepwise = false;
};
int Score(const ScoreOptions& options);

struct TokenizeOptions {
  ModelChoice model;
  std::vector<GivenFlag> request;
  bool no_special = false;
  bool decode = false;
  bool chat = false;
  bool text = false;
};
int Tokenize(const TokenizeOptions& options);

struct BenchOptions {
  EngineFlags engine;
  int prompt = 0;  // 0: the device's default.
  int depth = 256;
  int batch = 0;  // 0: the device's default.
};
int Bench(const BenchOptions& options);

// `model` may be empty.
int Info(const std::string& model);

int Pull(const std::string& model);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_COMMANDS_H_
