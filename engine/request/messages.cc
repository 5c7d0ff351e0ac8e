#include "engine/request/messages.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/request/tool_results.h"
#include "model/support/ascii.h"

namespace rote {
namespace {

constexpr std::array kReasoningKeys = {"reasoning", "reasoning_content", "thinking"};

// Json::empty is false for every string.
bool IsBlank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

std::string RoleFor(const std::string& given, const ChatTemplate& chat_template, const Json& arguments) {
  const std::string role = AsciiLowerCase(given);
  if (role == "developer" && !chat_template.KnowsRole(role, arguments)) return "system";
  // Any other may be a speaker's name, which the template prints.
  return std::ranges::count(kStandardRoles, role) > 0 || chat_template.KnowsRole(role, arguments) ? role : given;
}

// Each template reads one of the names.
void ShareReasoning(Json& message, size_t index) {
  Json reasoning;
  for (const char* key : kReasoningKeys) {
    const Json value = message.value(key, Json());
    if (IsBlank(value)) continue;
    if (!reasoning.is_null() && value != reasoning) {
      throw InputError(fmt::format("messages[{}] has two kinds of reasoning that differ, one in {}", index, key));
    }
    reasoning = value;
  }
  if (reasoning.is_null()) return;
  for (const char* key : kReasoningKeys) message[key] = reasoning;
}

// A template would leave these out, or write a placeholder with no picture behind it.
void RefuseMediaKeys(const Json& holder, size_t index) {
  for (const char* key : {"images", "image", "image_url", "image_urls", "audio", "audios", "video", "videos"}) {
    if (!holder.contains(key) || IsBlank(holder[key])) continue;
    throw InputError(fmt::format(
        R"(messages[{}] has the key {}, which the model would not get; give a picture as a part of its content, {{"type": "image_url", "image_url": {{"url": PATH}}}})",
        index, key));
  }
}

// Recent templates write a placeholder for these too.
void RefuseAudioAndVideo(const Json& part, size_t index) {
  if (!part.contains("type")) return;
  for (const std::string_view kind : {"audio", "audio_url", "input_audio", "video", "video_url"}) {
    if (part["type"] != kind && (!part.contains(kind) || part[kind].is_null())) continue;
    throw InputError(fmt::format("messages[{}] has a part with {}; rote takes only text and images", index, kind));
  }
}

// SDKs write out the fields that are not set, and templates ask only whether a key is there.
Json WithoutUnsetFields(const Json& message) {
  Json::object_t kept;
  for (const auto& [key, value] : message.items()) {
    if (!value.is_null() && !(key == "tool_calls" && value.empty())) kept.emplace_back(key, value);
  }
  kept.emplace("content", "");
  // A result's own tool_calls may come back as they are.
  if (const auto calls = kept.find("tool_calls"); calls != kept.end() && calls->second.is_array()) {
    for (Json& call : calls->second) {
      if (call.size() == 2 && call.contains("name") && call.contains("arguments")) {
        call = {{"type", "function"}, {"function", call}};
      }
    }
  }
  return kept;
}

Json InTemplatesTerms(const Json& given, const ChatTemplate& chat_template, const Json& arguments) {
  Json messages = Json::array();
  for (size_t index = 0; index < given.size(); ++index) {
    Json& message = messages.emplace_back(WithoutUnsetFields(given[index]));
    message["role"] = RoleFor(message["role"], chat_template, arguments);
    ShareReasoning(message, index);
    RefuseMediaKeys(message, index);
    // Such is a table's missing cell, and an answer to it would be invented.
    if (message["role"] == "user" && (!given[index].contains("content") || given[index]["content"].is_null())) {
      throw InputError(fmt::format("messages[{}] is a user's, and its content is null or absent", index));
    }
    for (const Json& part : message["content"]) {
      if (part.contains("type") && part["type"] == "text") RefuseMediaKeys(part, index);
      RefuseAudioAndVideo(part, index);
    }
  }
  OrderToolResults(messages);
  return messages;
}

}  // namespace

Json TakeMessages(RequestFields& fields, const ChatTemplate& chat_template, const Json& arguments) {
  Json messages = fields.messages ? InTemplatesTerms(*fields.messages, chat_template, arguments) : Json::array();
  if (fields.system) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *std::move(fields.system)}});
  }
  if (fields.prompt) {
    if (fields.prompt->empty()) throw InputError("the prompt is empty");
    messages.push_back({{"role", "user"}, {"content", *std::move(fields.prompt)}});
  }
  return messages;
}

bool ParseToolArguments(Json& messages) {
  bool found = false;
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      Json& function = call.contains("function") ? call["function"] : call;
      if (!function.contains("arguments") || !function["arguments"].is_string()) continue;
      const std::string text = function["arguments"];
      try {
        function["arguments"] = Trimmed(text).empty() ? Json::object() : ParseJson(text, {.exact_integers = true});
        if (!function["arguments"].is_object()) throw InputError("expected a JSON object");
      } catch (const InputError& error) {
        throw InputError(fmt::format("a tool call's arguments are {}: {}", AbridgeJson(text), error.what()));
      }
      found = true;
    }
  }
  return found;
}

}  // namespace rote
