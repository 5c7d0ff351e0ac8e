#include "engine/rows/row_images.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "engine/request/message_images.h"
#include "engine/request/settings.h"
#include "engine/rows/prompt_template.h"

namespace rote {

RowImages::RowImages(const RowOptions& options, ImageAccess access, bool model_takes_images, bool flags_have_images)
    : access_(std::move(access)),
      column_(options.image_column.value_or(kDefaultImageColumn)),
      prompts_are_equal_(PromptTemplate(options).names().empty()),
      model_takes_images_(model_takes_images),
      flags_have_images_(flags_have_images) {
  if (model_takes_images) return;
  if (options.names_image_column()) {
    throw InputError("--image-column is given, but this model takes no images");
  }
  if (prompts_are_equal_) throw InputError(fmt::format("{}, as this model takes no images", kConstantTemplateFault));
}

std::optional<std::string> RowImages::Apply(Row& row) const {
  const auto& [cell, may_be_data, stray] = row.pictures;
  if (!cell.is_null() && cell.text() != R"("")" && (model_takes_images_ || !may_be_data)) {
    if (row.fields.images) throw InputError(fmt::format("the row has both images and {}; remove one", column_));
    SettingNamed("images").Set(cell.is_string() ? Json::array({cell.Parse()}) : cell.Parse(), column_, row.fields);
  }
  const bool has_images = HasImages(row.fields);
  if (prompts_are_equal_ && !has_images) {
    throw InputError(fmt::format("the row has no image under \"{}\", and nothing else goes into its prompt", column_));
  }
  if (!model_takes_images_ || stray.key.empty()) return std::nullopt;

  std::string fault = fmt::format(
      "{0} names pictures that the model is not given; add --image-column {0}, or --image-column '' if it is only data",
      AbridgeJson(stray.key));
  const std::string name = stray.value.Unquoted();
  const auto file = access_.Find(name);
  const bool could_be_read = IsDataUrl(name) || (file && FileExists(*file));
  if (could_be_read && !has_images && !flags_have_images_) throw InputError(fault);
  return fault;
}

std::string RowImages::Describe(const std::optional<RowSurvey>& survey) const {
  if (!model_takes_images_) {
    return survey && survey->has_image_cells ? fmt::format("the model takes no images from \"{}\"", column_) : "";
  }
  std::vector<std::string> sources;
  if (survey ? survey->has_image_cells : !column_.empty()) sources.push_back(fmt::format("the column \"{}\"", column_));
  if (!survey || survey->has_other_images) sources.emplace_back("the rows' images and messages");
  if (flags_have_images_) sources.emplace_back("--image");
  return sources.empty() ? "no images" : fmt::format("images from {}", fmt::join(sources, " and "));
}

}  // namespace rote
