#include "engine/server/responses.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/server/refusal.h"

namespace rote {
namespace {

std::string Event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

void Stream(Exchange& exchange, const std::function<bool()>& has_left, const ServedResponse::Writer& write) {
  try {
    while (true) {
      std::string events;
      for (const Json& chunk : exchange.reply().TakeChunks()) events += Event(DumpJson(chunk));
      if (exchange.reply().is_complete()) events += Event("[DONE]");
      if (!write(events) || exchange.reply().is_complete()) return;
      exchange.Await(has_left);
    }
  } catch (const std::exception& failure) {
    write(Event(ErrorResponse(failure).body));
  }
}

int StatusOf(const Error& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return refusal->status();
  // One that outgrows the cache would do so again, so that is the request's fault too.
  constexpr std::array<std::string_view, 4> kNotItsFault = {"invalid_tool_call", "model_error", "system_error",
                                                            "truncated"};
  return std::ranges::count(kNotItsFault, error.code()) > 0 ? 500 : 400;
}

const char* TypeOf(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

Exchange::Exchange(std::unique_ptr<Admission::Pass> pass, ApiCall call, const Tokenizer& tokenizer,
                   const std::string& model_name)
    : pass_(std::move(pass)),
      ticket_(std::make_shared<Ticket>(std::move(call))),
      reply_(ticket_->call(), tokenizer, model_name) {}

void Exchange::Await(const std::function<bool()>& has_left) {
  constexpr std::chrono::milliseconds kPatience{200};
  while (!reply_.is_complete()) {
    Ticket::News news = ticket_->Take(kPatience);
    if (has_left()) throw Refusal(499, "client_left", "the client closed its side of the connection");
    if (!news.empty()) return reply_.Add(std::move(news));
  }
}

ServedResponse AwaitResponse(const std::shared_ptr<Exchange>& exchange, const std::function<bool()>& has_left) {
  if (exchange->ticket()->call().streams) {
    exchange->Await(has_left);
    return {
        .content_type = "text/event-stream",
        .headers = {{"Cache-Control", "no-cache"}},
        .stream = [exchange, has_left](const ServedResponse::Writer& write) { Stream(*exchange, has_left, write); }};
  }
  while (!exchange->reply().is_complete()) exchange->Await(has_left);
  return {.body = DumpJson(exchange->reply().TakeBody())};
}

ServedResponse ErrorResponse(const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  ServedResponse response{.status = error != nullptr ? StatusOf(*error) : 500};
  response.body = DumpJson({{"error",
                             {{"message", failure.what()},
                              {"type", TypeOf(response.status)},
                              {"param", nullptr},
                              {"code", error != nullptr ? error->code() : "system_error"}}}});
  if (response.status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (response.status == 429) response.headers = {{"Retry-After", "1"}};
  // OpenAI's clients would otherwise ask twice more, and get the same tokens.
  if (response.status == 500) response.headers = {{"X-Should-Retry", "false"}};
  return response;
}

}  // namespace rote
