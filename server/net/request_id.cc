#include "server/net/request_id.h"

#include <openssl/rand.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sardine::net {

uint64_t RandomBits() {
  uint64_t bits = 0;
  SARDINE_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(&bits), sizeof(bits)) == 1);
  return bits;
}

std::string RequestIdFrom(std::string_view given) {
  constexpr size_t kMaxIdBytes = 128;
  if (!given.empty() && given.size() <= kMaxIdBytes &&
      std::ranges::all_of(given, absl::ascii_isprint)) {
    return std::string(given);
  }
  return Cat(absl::Hex(RandomBits(), absl::kZeroPad16));
}

}  // namespace sardine::net
