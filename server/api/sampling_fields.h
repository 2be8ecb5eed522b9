// Fields that every dialect that generates spells alike, as its own or as an extension.
#pragma once

#include "server/api/field_reader.h"

namespace sardine::api {

// The temperature, the filters, the penalties, the seed and the priority.
void ReadSamplingFields(FieldReader& fields, service::GenerateRequest& out);

// `chat_template_kwargs`, detached.
Json ReadTemplateArguments(FieldReader& fields);

}  // namespace sardine::api
