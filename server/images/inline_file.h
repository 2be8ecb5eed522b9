// Pictures that a request holds as text. Errors go on from the name of the field.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/text/chat/chat.h"

namespace sardine::images {

// White space is skipped, and the padding may be missing or too long.
absl::StatusOr<chat::Image> FromBase64(std::string_view text);

// A data: URL gives its file, whatever media type it claims. Any other is kept, unchecked.
absl::StatusOr<chat::Image> FromUrl(std::string_view url);

}  // namespace sardine::images
