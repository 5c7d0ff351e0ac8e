#include "engine/request/image_loader.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "model/support/digest.h"

namespace rote {

void ImageLoader::Add(std::string_view source, const ImageAccess& access) {
  if (connector_ == nullptr) throw InputError("this model takes no images; " + support_->advice);
  const VisionSpec& spec = connector_->spec();
  const ImageFile file = ReadImageSource(source, access);
  const ImageDigest digest = Sha256Words({file.bytes});
  const auto make = [&] { return connector_->Tile(DecodeImage(file.bytes, file.name)); };
  const auto image = cache_ != nullptr ? cache_->Get(digest, make) : std::make_shared<const TiledImage>(make());
  texts_.push_back(image->text);
  for (const Image& tile : image->tiles) {
    tiles_.spans.push_back({.count = spec.tower.TokensOf(tile),
                            .digest = digest,
                            .sees_itself = spec.tokens_see_each_other,
                            .columns = spec.tile_side == 0 ? spec.tower.ColumnsOf(tile) : 0});
    tiles_.pixels.emplace_back(image, &tile);
    tokens_ += tiles_.spans.back().count;
  }
  if (tokens_ > context_) {
    throw InputError(
        fmt::format("the images up to {} take {} tokens; the context holds {}", file.name, tokens_, context_),
        "context_length_exceeded");
  }
}

MarkedText ImageLoader::Expand(MarkedText prompt) const {
  if (connector_ == nullptr) return prompt;
  const std::string& placeholder = connector_->spec().placeholder;
  const std::string_view text = prompt.text;
  MarkedText expanded;
  size_t placeholders = 0;
  size_t done = 0;
  const auto expand_until = [&](size_t end) {
    for (size_t at = 0; (at = text.substr(0, end).find(placeholder, done)) != std::string_view::npos; ++placeholders) {
      expanded.text += text.substr(done, at - done);
      if (placeholders < texts_.size()) expanded.text += texts_[placeholders];
      done = at + placeholder.size();
    }
    expanded.text += text.substr(done, end - done);
  };
  for (const auto [begin, end, author] : prompt.user_spans) {
    expand_until(begin);
    expanded.user_spans.push_back({expanded.text.size(), expanded.text.size() + end - begin, author});
    expanded.text += text.substr(begin, end - begin);
    done = end;
  }
  expand_until(text.size());
  if (placeholders == texts_.size()) return expanded;
  throw InputError(fmt::format("the prompt needs one {} for each image, but has {} for {}", placeholder, placeholders,
                               texts_.size()));
}

PromptTiles ImageLoader::Place(std::span<const int32_t> tokens) const {
  if (connector_ == nullptr) return {};
  const VisionSpec& spec = connector_->spec();
  const int64_t found = std::ranges::count(tokens, spec.image_token);
  const auto mismatch = [&] {
    return InputError(
        fmt::format("the prompt has {} image tokens (id {}), but its images need {} runs of {}", found,
                    spec.image_token, tiles_.spans.size(),
                    spec.tile_side > 0 ? std::to_string(spec.most_tile_tokens) : fmt::format("{} in all", tokens_)));
  };
  if (found != tokens_) throw mismatch();
  PromptTiles placed = tiles_;
  auto next = tokens.begin();
  for (ImageSpan& span : placed.spans) {
    next = std::find(next, tokens.end(), spec.image_token);
    if (std::count(next, next + span.count, spec.image_token) != span.count) throw mismatch();
    span.first = static_cast<int>(next - tokens.begin());
    next += span.count;
  }
  return placed;
}

}  // namespace rote
