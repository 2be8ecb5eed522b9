#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace sardine::text {

// Valid UTF-8 on its way from the input to the model. Each stage hands its pieces to the next one
// as it finds them, so an error from the last stage stops the work of all.
struct Piece {
  // `part` is a view into `text`.
  Piece Part(std::string_view part) const { return {part, at_start && part.data() == text.data()}; }

  std::string_view text;
  bool at_start = false;  // It begins with what the input began with.
};

// The piece's text lasts only for the call.
using PieceSink = absl::FunctionRef<absl::Status(Piece)>;

}  // namespace sardine::text
