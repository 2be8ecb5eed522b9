#include "server/cli/connect.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/client_interceptor.h>

#include "base/status.h"
#include "server/net/listener.h"

namespace sardine::cli {
namespace {

namespace experimental = grpc::experimental;

// Takes one certificate, whoever signed it and whatever names it has. With none, it takes all.
class PinnedCertificate : public experimental::ExternalCertificateVerifier {
 public:
  explicit PinnedCertificate(std::string pem) : pem_(std::move(pem)) {}

  bool Verify(experimental::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> /*later*/, grpc::Status* now) override {
    *now = pem_.empty() || request->peer_cert() == pem_
               ? grpc::Status::OK
               : grpc::Status(grpc::UNAUTHENTICATED, "its certificate is not that of --tls-cert");
    return true;
  }
  void Cancel(experimental::TlsCustomVerificationCheckRequest* /*request*/) override {}

 private:
  const std::string pem_;
};

// gRPC's own call credentials are not sent without TLS.
class BearerToken : public experimental::Interceptor,
                    public experimental::ClientInterceptorFactoryInterface {
 public:
  explicit BearerToken(std::string key) : key_(std::move(key)) {}

  Interceptor* CreateClientInterceptor(experimental::ClientRpcInfo* /*info*/) override {
    return new BearerToken(key_);
  }

  void Intercept(experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            experimental::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace("authorization", "Bearer " + key_);
    }
    batch->Proceed();
  }

 private:
  const std::string key_;
};

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(const Settings& settings,
                                                                         bool probe) {
  const net::TlsFiles& files = settings.tls;
  const net::TlsFiles& client = settings.client_tls;
  if (client.certificate.empty() != client.key.empty()) {
    return Invalid("--tls-client-cert and --tls-client-key go together");
  }
  if (files.certificate.empty()) return grpc::InsecureChannelCredentials();
  ASSIGN_OR_RETURN(const std::string certificate, net::ReadFirstCertificate(files.certificate));
  experimental::TlsChannelCredentialsOptions options;
  std::vector<experimental::IdentityKeyCertPair> own;
  if (const net::TlsFiles& shown = client.key.empty() ? files : client; !shown.key.empty()) {
    ASSIGN_OR_RETURN(const net::TlsIdentity identity,
                     net::TlsIdentity::Read({shown.certificate, shown.key}));
    own.push_back({identity.key, identity.chain});
    options.watch_identity_key_cert_pairs();
  }
  // gRPC wants some root, though it is told not to use it.
  options.set_certificate_provider(
      std::make_shared<experimental::StaticDataCertificateProvider>(certificate, own));
  options.watch_root_certs();
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(
      PinnedCertificate::Create<PinnedCertificate>(probe ? "" : certificate));
  return experimental::TlsCredentials(options);
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(const Settings& settings, bool probe) {
  ASSIGN_OR_RETURN(const auto credentials, CredentialsFor(settings, probe));
  ASSIGN_OR_RETURN(const auto keys, net::ReadApiKeys(probe ? net::ApiKeyOptions() : settings.keys));
  std::vector<std::unique_ptr<experimental::ClientInterceptorFactoryInterface>> interceptors;
  if (!keys.empty()) interceptors.push_back(std::make_unique<BearerToken>(keys[0].secret));
  grpc::ChannelArguments arguments;
  // A proxy is for the hub. It could not reach a local server, and would be shown the key.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // On a busy machine, gRPC 1.51 now and then fails a process's first connection with "No such file
  // or directory". So it gets time for a few tries. If they all fail, the call says why.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  auto channel = experimental::CreateCustomChannelWithInterceptors(
      "dns:///" + net::JoinHostPort(settings.host, settings.grpc_port), credentials, arguments,
      std::move(interceptors));
  channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  return channel;
}

}  // namespace sardine::cli
