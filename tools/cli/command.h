#ifndef ROTE_TOOLS_CLI_COMMAND_H_
#define ROTE_TOOLS_CLI_COMMAND_H_

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's, which is slow to compile, so one file includes it.
class App;
class Option;
}  // namespace CLI

namespace rote {

// One flag of a command, or one of its positional arguments.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  void Needs(Flag other) const;
  void Excludes(Flag other) const;
  void IsRequiredOnce() const;
  void TakesAllArguments() const;

 private:
  CLI::Option* option_;
};

// Declares a command and its flags. Values are taken as text and parsed by rote, so that messages have one style.
class Command {
 public:
  using TextHandler = std::function<void(const std::string& text)>;

  // `run` is called once all arguments have been checked, and gives the exit code.
  Command AddCommand(const char* name, const char* summary, const char* notes, std::function<int()> run);

  // `take` is called each time that the flag is given.
  Flag AddValue(const std::string& names, std::string_view placeholder, std::string_view help, const TextHandler& take);
  Flag AddText(const std::string& names, std::string_view placeholder, std::string_view help,
               std::optional<std::string>& value);
  Flag AddText(const std::string& names, std::string_view placeholder, std::string_view help, std::string& value);
  Flag AddSwitch(const std::string& names, std::string_view help, std::function<void()> take);
  Flag AddSwitch(const std::string& names, std::string_view help, bool& value);

  // The heading in the help for the flags that follow.
  void StartGroup(const char* heading);
  void Remove(const char* flag);
  void Describe(const char* flag, const char* help);

 private:
  friend int RunCommandLine(std::span<const char* const> arguments, const char* summary, const char* notes,
                            const std::function<void(Command program)>& add_commands);

  Command(CLI::App& app, int& exit_code) : app_(&app), exit_code_(&exit_code) {}

  CLI::App* app_;
  int* exit_code_;
};

// Runs the command that the arguments name, or prints the help or the version. Gives the exit code, or throws.
int RunCommandLine(std::span<const char* const> arguments, const char* summary, const char* notes,
                   const std::function<void(Command program)>& add_commands);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_COMMAND_H_
