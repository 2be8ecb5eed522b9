#include "server/service/authenticator.h"

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace sardine::service {
namespace {

// The start of the SHA-256 fingerprint that openssl shows, which is of the bytes inside the PEM.
std::string FingerprintOf(std::string_view pem) {
  constexpr size_t kBytes = 6;
  std::string base64;
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(pem.data(), pem.size()), '\n')) {
    if (!absl::StartsWith(line, "-")) base64.append(line.data(), line.size());
  }
  std::string der;
  if (!absl::Base64Unescape(base64, &der)) der = pem;
  return absl::BytesToHexString(net::Sha256(der).substr(0, kBytes));
}

}  // namespace

absl::StatusOr<ClientInfo> Authenticator::Identify(std::string_view authorization,
                                                   std::string_view certificate) const {
  if (HasAdmins()) {
    if (const absl::StatusOr<net::ApiKey> key = admin_keys_->Check(authorization); key.ok()) {
      return ClientInfo{.tenant = net::Sha256(Cat(key->secret, certificate)),
                        .key_name = key->name.empty() ? Cat("admin:", key->line) : key->name,
                        .admin = true};
    }
  }
  ASSIGN_OR_RETURN(const net::ApiKey key, keys_.Check(authorization));
  return ClientInfo{.tenant = net::Sha256(Cat(key.secret, certificate)),
                    .key_name = NameOf(key, certificate)};
}

absl::StatusOr<ClientInfo> Authenticator::IdentifyAdmin(std::string_view authorization,
                                                        std::string_view certificate) const {
  if (authorization.empty()) {
    return absl::UnauthenticatedError(
        "this call needs an admin key, sent as Authorization: Bearer KEY");
  }
  ASSIGN_OR_RETURN(ClientInfo client, Identify(authorization, certificate));
  if (client.admin) return client;
  return absl::PermissionDeniedError("this call needs one of the keys in --admin-key-file");
}

// Every caller can read the metrics, and even part of a key's hash would let it test guesses.
std::string Authenticator::NameOf(const net::ApiKey& key, std::string_view certificate) const {
  if (!key.name.empty()) return key.name;
  if (!certificate.empty()) return Cat("cert:", FingerprintOf(certificate));
  if (key.line > 0) return Cat("line:", key.line);
  return keys_.size() > 0 ? "(api-key)" : "(none)";
}

bool Authenticator::HasOtherTenants(std::string_view certificate) const {
  return !certificate.empty() || keys_.size() > (HasAdmins() ? 0 : 1);
}

}  // namespace sardine::service
