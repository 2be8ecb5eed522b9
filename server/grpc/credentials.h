#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "server/net/tls.h"

namespace sardine::rpc {

// Each handshake uses the identity that `tls` has at the time. `tls` must outlive the server, and
// is null for no TLS.
std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const net::Tls* tls);

}  // namespace sardine::rpc
