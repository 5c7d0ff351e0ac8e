#ifndef ROTE_ENGINE_ROWS_ROW_H_
#define ROTE_ENGINE_ROWS_ROW_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "engine/request/fields.h"
#include "engine/request/openai.h"
#include "kernels/error.h"
#include "model/support/json_text.h"

namespace rote {

inline constexpr const char* kDefaultImageColumn = "image";

// pandas writes NaN for an empty cell.
inline bool IsMissing(const JsonText& value) { return value.is_null() || value.text() == "NaN"; }

// How a file's rows are to be read.
struct RowOptions {
  enum class Keys : uint8_t { kUnsaid, kData, kSettings };

  std::string column;  // These three are empty if not given.
  std::string prompt_template;
  std::string encoding;
  Keys keys = Keys::kUnsaid;                // What a JSON row's keys are, if its prompt is made from some of them.
  std::optional<std::string> image_column;  // Empty: there is none.
  std::vector<std::string> command_keys;    // Those that the command reads itself.
  int64_t limit = std::numeric_limits<int64_t>::max();  // Later rows are surveyed, but not given.
  bool keeps_columns = false;

  [[nodiscard]] bool names_image_column() const { return image_column && !image_column->empty(); }
};

// What a row says of images beside its fields. RowImages makes sense of it once the model is known.
struct RowPictures {
  JsonText cell;             // Of the image column; null if it is empty.
  bool may_be_data = false;  // The cell means nothing to a model that takes no images.
  JsonMember stray;          // The first other column that holds a picture's name, if any.
};

// With an error, it holds what could be read of its id, metadata and number of samples.
struct Row {
  int64_t number = 0;  // Among the data rows, from 1.
  int64_t line = 0;    // Where it starts.
  JsonText id;         // Its own, or else its number.
  JsonText metadata;   // With the keys that are no settings. Null if there is none.
  RequestFields fields;
  RowPictures pictures;
  std::optional<Endpoint> endpoint;  // Set for a row in OpenAI's Batch format.
  JsonText model;                    // The one that such a row names.
  JsonObject command_keys;
  std::vector<JsonMember> columns;      // If they are kept: all that it has, under names that may repeat.
  std::vector<std::string> other_keys;  // They may have been meant as settings.
  std::optional<InputError> error;
  bool is_unreadable = false;  // Its id is then a guess.
  size_t text_bytes = 0;       // Of the row as typed, or of its prompt if that is longer.

  // Roughly what it takes in memory.
  [[nodiscard]] size_t bytes() const;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_ROW_H_
