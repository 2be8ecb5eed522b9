// Between protobuf messages and the service's own types, for chats, tools and constraints.
#pragma once

#include "sardine/v1/inference.pb.h"
#include "server/service/types.h"

namespace sardine::rpc {

absl::StatusOr<chat::Chat> FromProto(v1::Chat chat);
absl::StatusOr<grammar::ResponseFormat> FromProto(v1::Constraint constraint);
absl::StatusOr<service::ToolChoice> FromProto(const v1::ToolChoice& choice);

void SetParts(const tools::ReplyParts& parts, v1::Choice& out);

}  // namespace sardine::rpc
