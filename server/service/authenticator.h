#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/net/api_keys.h"
#include "server/service/client_info.h"

namespace sardine::service {

// Who may call, and which callers share a prefix cache. Thread-safe.
class Authenticator {
 public:
  // Both must outlive it. `admin_keys` is null for none. They are let in wherever `keys` are.
  explicit Authenticator(const net::ApiKeys& keys, const net::ApiKeys* admin_keys = nullptr)
      : keys_(keys), admin_keys_(admin_keys) {}

  // A caller's `tenant` and `key_name`, or the reason to refuse it. The tenant is a hash of its key
  // and of its certificate, which is empty if the server asks for none.
  absl::StatusOr<ClientInfo> Identify(std::string_view authorization,
                                      std::string_view certificate) const;
  // The same for a call that changes the server. PermissionDenied for a key that is no admin's.
  absl::StatusOr<ClientInfo> IdentifyAdmin(std::string_view authorization,
                                           std::string_view certificate) const;
  // Whether the server can tell a caller with that certificate from any other that it lets in.
  bool HasOtherTenants(std::string_view certificate) const;

 private:
  // An empty set of keys would let everyone in.
  bool HasAdmins() const { return admin_keys_ != nullptr && admin_keys_->size() > 0; }
  std::string NameOf(const net::ApiKey& key, std::string_view certificate) const;

  const net::ApiKeys& keys_;
  const net::ApiKeys* const admin_keys_;
};

}  // namespace sardine::service
