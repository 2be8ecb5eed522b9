#include "server/service/authenticator.h"

#include "base/status.h"

namespace sardine::service {

absl::StatusOr<ClientInfo> Authenticator::Identify(std::string_view authorization,
                                                   std::string_view certificate) const {
  ASSIGN_OR_RETURN(const std::string key, keys_.Check(authorization));
  return ClientInfo{.tenant = net::Sha256(Cat(key, certificate))};
}

bool Authenticator::HasOtherTenants(std::string_view certificate) const {
  return !certificate.empty() || keys_.size() > 1;
}

}  // namespace sardine::service
