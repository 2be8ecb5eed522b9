#include "server/grpc/credentials.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

#include <mutex>

namespace sardine::rpc {
namespace {

// gRPC's C++ credentials are fixed, or else reread files on a timer and with no word of a fault.
// Its C API can ask us.
class FetchedCredentials : public grpc::ServerCredentials {
 public:
  explicit FetchedCredentials(const net::Tls& tls) : tls_(tls) {}

  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const auto clients = tls_.identity()->client_ca.empty()
                             ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                             : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(clients, Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  static grpc_ssl_certificate_config_reload_status Fetch(void* context,
                                                         grpc_ssl_server_certificate_config** out) {
    auto& self = *static_cast<FetchedCredentials*>(context);
    const std::scoped_lock lock(self.mutex_);
    const std::shared_ptr<const net::TlsIdentity> identity = self.tls_.identity();
    if (std::exchange(self.given_, identity) == identity) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const grpc_ssl_pem_key_cert_pair pair = {identity->key.c_str(), identity->chain.c_str()};
    // gRPC aborts without roots, even when no client is asked for a certificate.
    const std::string& roots = identity->client_ca.empty() ? identity->chain : identity->client_ca;
    *out = grpc_ssl_server_certificate_config_create(roots.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const net::Tls& tls_;
  std::mutex mutex_;
  std::shared_ptr<const net::TlsIdentity> given_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const net::Tls* tls) {
  if (tls == nullptr) return grpc::InsecureServerCredentials();
  return std::make_shared<FetchedCredentials>(*tls);
}

}  // namespace sardine::rpc
