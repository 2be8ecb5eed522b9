#pragma once

#include "base/error_details.h"
#include "server/api/field_reader.h"

namespace sardine::api::openai {

// The messages, and the fields that go to the template with them. Errors are left in `fields`, and
// `names` learns what these fields are called.
chat::Chat ReadChat(FieldReader& fields, FieldNames& names);

}  // namespace sardine::api::openai
