#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/cli/settings.h"

namespace grpc {
class Channel;
}

namespace sardine::cli {

// A channel to the server that runs with these settings. With TLS that server must show the very
// certificate that they name, and if it asks is shown the client's, or else that same one. Calls
// carry the first API key.
//
// A `probe` sends nothing worth protecting: it has no key, and takes any certificate, so that it
// does not fail while one is being replaced.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(const Settings& settings, bool probe);

}  // namespace sardine::cli
