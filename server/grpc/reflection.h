// Reflection. gRPC has its own, which cannot be made to ask for an API key and takes a thread for
// each stream.
#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <string_view>

namespace sardine::rpc {

bool IsReflection(std::string_view method);

// Answers one stream, and deletes itself when that ends. `admin` is whether that service is on.
grpc::ServerGenericBidiReactor* ServeReflection(bool admin);

}  // namespace sardine::rpc
