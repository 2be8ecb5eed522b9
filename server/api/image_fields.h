// Pictures in a request's JSON. `path` is that of the part or block, since a search for it would be
// too slow for each. Errors are left in `fields`.
#pragma once

#include <string>

#include "server/api/field_reader.h"

namespace sardine::api {

// A part of type `image_url` or `input_image`. Its `image_url` is a URL, or an object with one.
chat::Image ReadImagePart(const Json& part, const std::string& path, FieldReader& fields);

// A block of type `image`, with a `source`.
chat::Image ReadImageBlock(const Json& block, const std::string& path, FieldReader& fields);

}  // namespace sardine::api
