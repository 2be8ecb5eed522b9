// Between the messages of the Admin service and the service's own types.
#pragma once

#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sardine/v1/admin.pb.h"
#include "server/service/changes.h"

namespace sardine::rpc {

bool IsAdminMethod(std::string_view path);

// `parse` fills in the method's request.
using ParseRequest = absl::FunctionRef<absl::Status(google::protobuf::Message&)>;
absl::StatusOr<service::Change> ReadChange(std::string_view path, ParseRequest parse);

v1::AdminResponse StatesToProto(const std::vector<service::ModelState>& states);

}  // namespace sardine::rpc
