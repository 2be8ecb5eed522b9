#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>

#include "absl/status/statusor.h"

namespace sardine::rpc {

// Two bytes on the wire can be a hundred once parsed, so a request's size alone bounds too little.
inline constexpr int64_t kMaxRequestFields = 1 << 20;  // Set ones, but for integers in lists.
inline constexpr int64_t kMaxIntegerBytes = 16 << 20;  // Of those, on the wire.

// Counts without parsing, and gives about the memory that parsing will take. It checks the lists
// that have a limit of their own too. What is malformed is left for the parser to refuse.
absl::StatusOr<int64_t> CheckWireLimits(grpc::ByteBuffer& bytes,
                                        const google::protobuf::Descriptor& type);

}  // namespace sardine::rpc
