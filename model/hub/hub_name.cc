#include "model/hub/hub_name.h"

#include <algorithm>

#include "model/support/ascii.h"
#include "model/support/file.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

bool IsRepositoryPart(std::string_view part) {
  constexpr size_t kMaxLength = 96;
  // The cache joins the parts with "--", so two names could otherwise share a folder.
  return IsWord(part, "-._") && part.size() <= kMaxLength && !part.starts_with('.') && !part.starts_with('-') &&
         !part.ends_with('-') && part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

bool TakePrefix(std::string& text, std::string_view prefix) {
  const bool has_it = text.starts_with(prefix);
  if (has_it) text.erase(0, prefix.size());
  return has_it;
}

std::string TakePart(std::string& path) {
  std::string part = path.substr(0, path.find('/'));
  path.erase(0, part.size() + 1);
  return part;
}

// org/name, and then perhaps tree, blob or resolve, a revision and a file. Empty if it is another page.
std::string NameOfPage(std::string path) {
  path.erase(std::min(path.find_first_of("?#"), path.size()));
  std::string name = TakePart(path) + "/";
  name += TakePart(path);
  if (path.empty()) return name;
  if (const std::string view = TakePart(path); view != "tree" && view != "blob" && view != "resolve") return "";
  name += "@" + ReplaceAll(TakePart(path), "%2F", "/");
  if (path.ends_with(".gguf")) return name + ":" + ReplaceAll(path, "%2B", "+");
  return path.find('/') == std::string::npos ? name : "";
}

}  // namespace

bool IsPlainPath(const fs::path& path) {
  return !path.empty() &&
         std::ranges::all_of(path, [](const fs::path& part) { return IsPlainFileName(part.string()); });
}

std::optional<HubName> HubName::Parse(std::string name) {
  const bool is_url = TakePrefix(name, "https://") || TakePrefix(name, "http://");
  if (TakePrefix(name, "hf.co/") || TakePrefix(name, "huggingface.co/") || TakePrefix(name, "www.huggingface.co/")) {
    name = NameOfPage(name);
  } else if (is_url) {
    return std::nullopt;
  }
  HubName parsed;
  if (const size_t colon = name.find(':'); colon != std::string::npos) {
    const std::string choice = name.substr(colon + 1);
    name.resize(colon);
    if (choice.ends_with(".gguf") ? !IsPlainPath(choice) : !IsWord(choice, "_-")) return std::nullopt;
    if (choice != "latest") (choice.ends_with(".gguf") ? parsed.gguf : parsed.tag) = choice;
  }
  const size_t at = name.find('@');
  parsed.repository = name.substr(0, at);
  if (at != std::string::npos) parsed.revision = name.substr(at + 1);
  const size_t slash = parsed.repository.find('/');
  if (slash == std::string::npos || !IsRepositoryPart(parsed.repository.substr(0, slash)) ||
      !IsRepositoryPart(parsed.repository.substr(slash + 1)) || !IsPlainPath(parsed.revision)) {
    return std::nullopt;
  }
  return parsed;
}

}  // namespace rote
