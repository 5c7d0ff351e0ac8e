#include "engine/request/message_images.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/vision/image/source.h"

namespace rote {
namespace {

void MoveSource(std::string& source, const std::filesystem::path& from, const std::filesystem::path& to) {
  if (IsDataUrl(source)) return;
  std::error_code ignored;
  source = (std::filesystem::proximate("." / from, "." / to, ignored) / source).lexically_normal().string();
}

// `Messages` is Json, which may be const.
template <typename Messages>
std::vector<Messages*> ImageParts(Messages& messages) {
  std::vector<Messages*> parts;
  for (Messages& message : messages) {
    if (!message.contains("content") || !message["content"].is_array()) continue;
    for (Messages& part : message["content"]) {
      if (part.contains("type") && (part["type"] == "image_url" || part["type"] == "image")) parts.push_back(&part);
    }
  }
  return parts;
}

// In OpenAI's spelling or one of transformers'. Null for a bare {"type": "image"}.
Json* SourceOf(Json& part) {
  if (part.size() == 1 && part["type"] == "image") return nullptr;
  for (const char* key : {"image_url", "image", "url", "path"}) {
    if (!part.contains(key)) continue;
    Json& value = part[key];
    if (value.contains("detail") && value["detail"] == "low") {
      throw InputError("rote does not support an image's detail being \"low\"; remove it");
    }
    if (Json& source = value.contains("url") ? value["url"] : value; source.is_string()) return &source;
  }
  throw InputError(
      fmt::format(R"(the image part {} has no source; give it "image_url": {{"url": PATH}})", AbridgeJson(part)));
}

void AddBareImageParts(size_t count, Json& messages) {
  for (Json& message : messages) {
    if (message["role"] != "user") continue;
    Json& content = message["content"];
    if (content.is_string()) content = Json::array({{{"type", "text"}, {"text", content}}});
    if (!content.is_array()) break;
    content.insert(content.begin(), count, Json{{"type", "image"}});
    return;
  }
  throw InputError("images needs a user message to go in");
}

}  // namespace

bool HasImages(const RequestFields& fields) {
  return (fields.images && !fields.images->empty()) || (fields.messages && !ImageParts(*fields.messages).empty());
}

void LoadListedImages(const RequestFields& fields, const ImageOrigins& origins, ImageLoader& images) {
  if (!fields.images) return;
  for (const std::string& source : *fields.images) images.Add(source, origins.list);
}

void LoadMessageImages(const RequestFields& fields, const ImageOrigins& origins, Json& messages, ImageLoader& images) {
  const std::span<const std::string> listed = fields.images ? *fields.images : std::span<const std::string>();
  const size_t bare = std::ranges::count(ImageParts(messages), nullptr, [](Json* part) { return SourceOf(*part); });
  if (bare == 0 && !listed.empty()) {
    AddBareImageParts(listed.size(), messages);
  } else if (bare != listed.size()) {
    throw InputError(
        fmt::format("the messages have {} image parts with no source, but images lists {}", bare, listed.size()));
  }
  auto next_listed = listed.begin();
  for (Json* part : ImageParts(messages)) {
    if (const Json* source = SourceOf(*part)) {
      images.Add(source->get_ref<const std::string&>(), origins.parts);
    } else {
      images.Add(*next_listed++, origins.list);
    }
    *part = {{"type", "image"}};
  }
}

void MoveImagePaths(RequestFields& fields, const ImageOrigins& origins, const std::filesystem::path& to) {
  if (fields.images) {
    for (std::string& source : *fields.images) MoveSource(source, origins.list.folder, to);
  }
  if (!fields.messages) return;
  Json messages = *fields.messages;
  for (Json* part : ImageParts(messages)) {
    if (Json* source = SourceOf(*part)) MoveSource(source->get_ref<std::string&>(), origins.parts.folder, to);
  }
  fields.messages = std::make_shared<const Json>(std::move(messages));
}

}  // namespace rote
