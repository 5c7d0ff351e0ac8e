#include "tools/cli/command.h"

#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <sstream>
#include <utility>

#include "kernels/error.h"
#include "model/support/near_miss.h"
#include "tools/cli/build_name.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

// In reverse and without the program's name, as CLI11 takes them. Left alone, it would give "--flag=" the next argument
// as its value, and take "++" for the end of the command.
std::vector<std::string> ArgumentsToParse(std::span<const char* const> arguments) {
  std::vector<std::string> parsed;
  bool only_text_follows = false;
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (!only_text_follows && argument == "++" && arguments[i - 1][0] != '-') {
      throw InputError("put -- before ++ to use it as text");
    }
    if (!only_text_follows && argument.starts_with("--") && argument.find_first_of("= \n") == argument.size() - 1 &&
        argument.ends_with('=')) {
      parsed.emplace_back(argument.substr(0, argument.size() - 1));
      parsed.emplace_back();
    } else {
      parsed.emplace_back(argument);
    }
    only_text_follows |= argument == "--";
  }
  return {parsed.rbegin(), parsed.rend()};
}

// `rote` and `rote help COMMAND` ask for help too.
void RespellHelp(std::vector<std::string>& reversed) {
  if (!reversed.empty() && reversed.back() != "help") return;
  if (!reversed.empty()) reversed.pop_back();
  reversed.insert(reversed.begin(), "--help");
}

// For the first argument that is unknown, and near a command or a flag.
std::string Suggestion(const CLI::App& program) {
  const CLI::App& app = program.get_subcommands().empty() ? program : *program.get_subcommands().front();
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  for (const CLI::Option* flag : app.get_options()) {
    for (const std::string& name : flag->get_lnames()) names.push_back("--" + name);
  }
  for (const std::string& argument : app.remaining()) {
    const std::string given = argument.substr(0, argument.find('='));
    for (const std::string& name : names) {
      const bool is_its_start = given.size() >= std::string_view("--abc").size() && name.starts_with(given);
      if (is_its_start || IsNearMiss(given, name, 3)) return fmt::format("; did you mean {}?", name);
    }
  }
  return "";
}

}  // namespace

void Flag::Needs(Flag other) const { option_->needs(other.option_); }
void Flag::Excludes(Flag other) const { option_->excludes(other.option_); }
void Flag::IsRequiredOnce() const { option_->required()->multi_option_policy(CLI::MultiOptionPolicy::Throw); }

// CLI11 splits "[a, b]" given to an open-ended list, but leaves it alone in a list that is still too short.
void Flag::TakesAllArguments() const {
  constexpr int kUnreachableCount = 1 << 24;
  option_->expected(kUnreachableCount, -1);
}

Command Command::AddCommand(const char* name, const char* summary, const char* notes, std::function<int()> run) {
  CLI::App& app = *app_->add_subcommand(name, summary)->footer(notes)->group("Commands");
  app.callback([exit_code = exit_code_, run = std::move(run)] { *exit_code = run(); });
  Command command(app, *exit_code_);
  command.AddSwitch("-v,--verbose", "Say more on stderr", [] { SetLogLevel(LogLevel::kDebug); });
  command.AddSwitch("-q,--quiet", "Report only errors on stderr", [] { SetLogLevel(LogLevel::kError); });
  return command;
}

Flag Command::AddValue(const std::string& names, std::string_view placeholder, std::string_view help,
                       const TextHandler& take) {
  const auto take_each = [take](const CLI::results_t& texts) {
    for (const std::string& text : texts) take(text);
    return true;
  };
  return Flag(app_->add_option(names, take_each, std::string(help))->type_name(std::string(placeholder))->take_all());
}

Flag Command::AddText(const std::string& names, std::string_view placeholder, std::string_view help,
                      std::optional<std::string>& value) {
  return AddValue(names, placeholder, help, [&value](const std::string& text) { value = text; });
}

Flag Command::AddText(const std::string& names, std::string_view placeholder, std::string_view help,
                      std::string& value) {
  return AddValue(names, placeholder, help, [&value](const std::string& text) { value = text; });
}

Flag Command::AddSwitch(const std::string& names, std::string_view help, std::function<void()> take) {
  return Flag(app_->add_flag_callback(names, std::move(take), std::string(help)));
}

Flag Command::AddSwitch(const std::string& names, std::string_view help, bool& value) {
  return AddSwitch(names, help, [&value] { value = true; });
}

void Command::StartGroup(const char* heading) { app_->option_defaults()->group(heading); }
void Command::Remove(const char* flag) { app_->remove_option(app_->get_option(flag)); }
void Command::Describe(const char* flag, const char* help) { app_->get_option(flag)->description(help); }

int RunCommandLine(std::span<const char* const> arguments, const char* summary, const char* notes,
                   const std::function<void(Command program)>& add_commands) {
  CLI::App app(summary, "rote");
  app.require_subcommand(0, 1);
  app.footer(notes);
  app.set_version_flag("--version", fmt::format("rote {}", kVersion));
  app.get_formatter()->column_width(32);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  int exit_code = kExitDone;
  add_commands(Command(app, exit_code));
  try {
    std::vector<std::string> reversed = ArgumentsToParse(arguments);
    RespellHelp(reversed);
    app.parse(reversed);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    std::ostringstream help_or_version;
    app.exit(request, help_or_version);
    WriteStdout(help_or_version.str());
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : " " + app.get_subcommands().front()->get_name();
    const std::string suggestion = Suggestion(app);
    throw InputError(error.what() + (suggestion.empty() ? fmt::format("; see `rote{} --help`", command) : suggestion));
  }
  return exit_code;
}

}  // namespace rote
