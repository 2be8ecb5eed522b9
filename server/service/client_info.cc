#include "server/service/client_info.h"

#include <cstring>

#include "base/status.h"
#include "server/net/api_keys.h"
#include "server/service/checks.h"

namespace sardine::service {
namespace {

uint64_t HashOf63Bits(std::string_view bytes) {
  uint64_t hash = 0;
  std::memcpy(&hash, net::Sha256(bytes).data(), sizeof(hash));
  return hash >> 1;
}

}  // namespace

absl::StatusOr<uint64_t> CacheScopeOf(const ClientInfo& client) {
  constexpr int64_t kMaxSaltBytes = 1024;
  RETURN_IF_ERROR(
      CheckCount(Field("cache_salt"), client.cache_salt.size(), kMaxSaltBytes, "bytes"));
  // Tenants are all as long as each other, so no salt can make up for another tenant.
  return HashOf63Bits(client.tenant + client.cache_salt);
}

uint64_t TenantIdOf(const ClientInfo& client) { return HashOf63Bits(client.tenant); }

}  // namespace sardine::service
