#pragma once

#include <string>

#include "server/api/field_reader.h"
#include "server/api/responses/response_store.h"

namespace sardine::api::responses {

// From `previous_response_id` and `input`, with what the tenant has in the store.
Conversation ReadConversation(FieldReader& fields, ResponseStore& store, const std::string& tenant);

}  // namespace sardine::api::responses
