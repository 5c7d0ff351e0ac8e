#include "model/hub/hub_name.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "kernels/error.h"
#include "model/support/ascii.h"
#include "model/support/file.h"
#include "model/support/unicode.h"
#include "model/weights/gguf.h"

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

bool HasTag(const std::string& first_part, const std::string& tag) {
  std::string stem = AsciiLowerCase(fs::path(first_part).stem().string());
  if (const size_t part = stem.rfind("-00001-of-"); part != std::string::npos) stem.resize(part);
  const std::string ending = AsciiLowerCase(tag);
  return stem == ending ||
         std::ranges::any_of(std::string_view("-._"), [&](char before) { return stem.ends_with(before + ending); });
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

std::vector<ListedFile> ListFolder(const fs::path& folder, bool recursive) {
  std::vector<ListedFile> files;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(folder, ignored); entry != end(entry); entry.increment(ignored)) {
    if (!recursive) entry.disable_recursion_pending();
    if (entry->is_regular_file(ignored)) {
      files.push_back({entry->path().lexically_relative(folder), entry->file_size(ignored)});
    }
  }
  return files;
}

std::vector<ListedFile> GgufModelsIn(std::span<const ListedFile> files, const std::string& tag) {
  std::map<std::string, uint64_t> sizes;
  for (const auto& [name, size] : files) {
    const bool is_encoder = AsciiLowerCase(fs::path(name).filename().string()).find("mmproj") != std::string::npos;
    if (name.ends_with(".gguf") && !is_encoder) sizes[GgufParts(name).front()] += size;
  }
  std::vector<ListedFile> models;
  for (const auto& [name, size] : sizes) {
    if (tag.empty() || HasTag(name, tag)) models.push_back({name, size});
  }
  return models;
}

std::string ChooseGguf(std::span<const ListedFile> files, const std::string& tag, const std::string& prefix) {
  const std::vector<ListedFile> named = GgufModelsIn(files, tag);
  if (named.size() == 1) return named.front().name;
  std::vector<std::string> choices;
  for (const auto& [name, size] : named.empty() ? GgufModelsIn(files) : named) {
    choices.push_back(fmt::format("{}{} ({})", prefix, name, FormatBytes(size)));
  }
  const std::string_view place = std::string_view(prefix).substr(0, prefix.size() - 1);
  if (choices.empty()) throw ModelError(fmt::format("{} has no GGUF model", place));
  throw ModelError(fmt::format("{} has {}; choose one of {}", place,
                               named.empty() ? "no GGUF model of the kind " + tag : "several GGUF models",
                               fmt::join(choices, ", ")));
}

}  // namespace rote
