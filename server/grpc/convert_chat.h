// Between protobuf messages and the service's own types, for chats, tools and constraints.
#pragma once

#include "sardine/v1/inference.pb.h"
#include "server/service/types.h"

namespace sardine {

absl::StatusOr<Chat> FromProto(v1::Chat chat);
absl::StatusOr<Form> FromProto(v1::Constraint constraint);
absl::StatusOr<ToolChoice> FromProto(const v1::ToolChoice& choice);

void SetParts(const ReplyParts& parts, v1::Choice& out);

}  // namespace sardine
