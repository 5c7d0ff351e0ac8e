#include "engine/request_images.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/image/source.h"

namespace rote {
namespace {

void MoveSource(Json& source, const std::filesystem::path& from, const std::filesystem::path& to) {
  const auto& text = source.get_ref<const std::string&>();
  if (IsDataUrl(text)) return;
  std::error_code ignored;
  source = (std::filesystem::proximate("." / from, "." / to, ignored) / text).lexically_normal().string();
}

std::vector<Json*> ImageParts(Json& messages) {
  std::vector<Json*> parts;
  for (Json& message : messages) {
    if (!message.contains("content") || !message["content"].is_array()) continue;
    for (Json& part : message["content"]) {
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

ImageFolders FoldersOf(const Json& request, const std::filesystem::path& folder) {
  const bool lists_images = request.contains("images") && !request["images"].is_null();
  return {.parts = folder, .list = lists_images ? folder : ""};
}

void LoadListedImages(const Json& fields, const ImageFolders& folders, ImageLoader& images) {
  for (const Json& source : fields.value("images", Json())) images.Add(source.get<std::string>(), folders.list);
}

void LoadMessageImages(const Json& fields, const ImageFolders& folders, Json& messages, ImageLoader& images) {
  const Json listed = fields.value("images", Json());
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
      images.Add(source->get_ref<const std::string&>(), folders.parts);
    } else {
      images.Add((next_listed++)->get_ref<const std::string&>(), folders.list);
    }
    *part = {{"type", "image"}};
  }
}

void MoveImagePaths(Json& fields, const ImageFolders& folders, const std::filesystem::path& to) {
  if (fields.contains("images")) {
    for (Json& source : fields["images"]) MoveSource(source, folders.list, to);
  }
  if (!fields.contains("messages")) return;
  for (Json* part : ImageParts(fields["messages"])) {
    if (Json* source = SourceOf(*part)) MoveSource(*source, folders.parts, to);
  }
}

}  // namespace rote
