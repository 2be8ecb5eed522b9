#include "server/service/caller.h"

#include <openssl/rand.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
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

std::string RequestIdFrom(std::string_view given) {
  constexpr size_t kMaxIdBytes = 128;
  if (!given.empty() && given.size() <= kMaxIdBytes &&
      std::ranges::all_of(given, absl::ascii_isprint)) {
    return std::string(given);
  }
  uint64_t random = 0;
  SARDINE_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(&random), sizeof(random)) == 1);
  return Cat(absl::Hex(random, absl::kZeroPad16));
}

absl::StatusOr<uint64_t> CacheScopeOf(const Caller& caller) {
  constexpr int64_t kMaxSaltBytes = 1024;
  RETURN_IF_ERROR(CheckCount("cache_salt", caller.cache_salt.size(), kMaxSaltBytes, "bytes"));
  // Tenants are all as long as each other, so no salt can make up for another tenant.
  return HashOf63Bits(caller.tenant + caller.cache_salt);
}

uint64_t TenantIdOf(const Caller& caller) { return HashOf63Bits(caller.tenant); }

}  // namespace sardine::service
