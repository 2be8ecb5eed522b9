#pragma once

#include <openssl/types.h>

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

namespace sardine::net {

// Paths of PEM files.
struct TlsFiles {
  std::string certificate;  // The server's own first, and then the rest of its chain.
  std::string key;
  std::string client_ca;  // Unless it is empty, clients must show a certificate that these signed.
};

// One reading of the files, which fit together.
struct TlsIdentity {
  static absl::StatusOr<TlsIdentity> Read(const TlsFiles& files);

  // For gRPC, as PEM with nothing else in it.
  std::string chain;
  std::string key;
  std::string client_ca;
  // For HTTP.
  std::shared_ptr<SSL_CTX> context;
};

// The file's first certificate, as PEM with nothing else in it.
absl::StatusOr<std::string> ReadFirstCertificate(const std::string& path);

// The certificate that the other side showed, in the same form. Empty for none.
std::string PeerCertificateOf(const SSL& connection);

// What both ports show to new connections. Thread-safe.
class Tls {
 public:
  // Replaces the identity, or fails and keeps it.
  absl::Status Load(const TlsFiles& files);

  // Null until Load has succeeded.
  std::shared_ptr<const TlsIdentity> identity() const;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const TlsIdentity> identity_;
};

}  // namespace sardine::net
