// What reads bytes from a client before either API sees a request.
#pragma once

#include <string_view>

namespace sardine {

// `input` is all that an HTTP connection receives.
void FuzzHttpBytes(std::string_view input);

// `input` is a gRPC message, and is tried as the request of each method.
void FuzzGrpcMessage(std::string_view input);

}  // namespace sardine
