#include "model/hub/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "kernels/error.h"
#include "model/support/ascii.h"
#include "model/weights/gguf.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

bool HasTag(const std::string& first_part, const std::string& tag) {
  std::string stem = AsciiLowerCase(fs::path(first_part).stem().string());
  if (const size_t part = stem.rfind("-00001-of-"); part != std::string::npos) stem.resize(part);
  const std::string ending = AsciiLowerCase(tag);
  return stem == ending ||
         std::ranges::any_of(std::string_view("-._"), [&](char before) { return stem.ends_with(before + ending); });
}

}  // namespace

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

bool HasOnlyGguf(std::span<const ListedFile> files) {
  const auto is_safetensors = [](const ListedFile& file) { return file.name.ends_with(".safetensors"); };
  return !GgufModelsIn(files).empty() && std::ranges::none_of(files, is_safetensors);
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
