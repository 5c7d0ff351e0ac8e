#ifndef ROTE_ENGINE_ROWS_ROW_IMAGES_H_
#define ROTE_ENGINE_ROWS_ROW_IMAGES_H_

#include <optional>
#include <string>

#include "engine/rows/row.h"
#include "engine/rows/row_reader.h"
#include "model/vision/image/source.h"

namespace rote {

// Gives rows the images of their image column, as far as the model takes any.
class RowImages {
 public:
  // Throws InputError if the options need images and the model takes none.
  RowImages(const RowOptions& options, ImageAccess access, bool model_takes_images, bool flags_have_images);

  // Throws InputError if the row would be answered without the picture that it is about. Returns a warning, if any.
  std::optional<std::string> Apply(Row& row) const;

  // Where images come from, for the user to see. Empty if there is nothing to say.
  [[nodiscard]] std::string Describe(const std::optional<RowSurvey>& survey) const;

  [[nodiscard]] const ImageAccess& access() const { return access_; }

 private:
  ImageAccess access_;
  std::string column_;
  bool prompts_are_equal_;
  bool model_takes_images_;
  bool flags_have_images_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_ROW_IMAGES_H_
