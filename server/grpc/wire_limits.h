#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>

#include "absl/status/status.h"

namespace sardine::rpc {

// Two bytes on the wire can be a hundred once parsed, so a request's size alone bounds too little.
inline constexpr int64_t kMaxRequestFields = 1 << 20;  // Set ones, but for integers in lists.
inline constexpr int64_t kMaxIntegerBytes = 16 << 20;  // Of those, on the wire.

// Counts without parsing. What is malformed is left for the parser to refuse.
absl::Status CheckWireLimits(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type);

}  // namespace sardine::rpc
