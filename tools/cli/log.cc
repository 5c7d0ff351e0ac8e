#include "tools/cli/log.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <array>
#include <mutex>

#include "tools/cli/streams.h"

namespace rote {
namespace {

// Messages quote file names and models' own text, so their control characters are escaped.
class OneLineSink final : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string label =
        message.level == spdlog::level::info ? "" : fmt::format("{}: ", spdlog::level::to_string_view(message.level));
    WriteStderr(fmt::format("rote: {}{}\n", label, EscapeControls({message.payload.data(), message.payload.size()})));
  }
  void flush_() override {}
};

spdlog::level::level_enum SpdlogLevel(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

}  // namespace

void StartLogging() {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("rote", std::make_shared<OneLineSink>()));
}

void SetLogLevel(LogLevel lowest) { spdlog::set_level(SpdlogLevel(lowest)); }

bool IsLogged(LogLevel level) { return spdlog::should_log(SpdlogLevel(level)); }

void Log(LogLevel level, std::string_view message) { spdlog::log(SpdlogLevel(level), message); }

}  // namespace rote
