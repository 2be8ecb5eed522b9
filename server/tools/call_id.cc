#include "server/tools/call_id.h"

namespace sardine::tools {

constexpr size_t kIdDigits = 9;

// FNV-1a, with the high bits folded down so that they reach every digit.
uint64_t StableHash(uint64_t seed, std::string_view bytes) {
  uint64_t hash = seed ^ 0xCBF29CE484222325;
  for (const char byte : bytes) {
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
    hash ^= hash >> 32;
  }
  return hash;
}

std::string CallId(const TemplateTraits& traits, uint64_t hash) {
  constexpr std::string_view kDigits =
      "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string id = WantsShortIds(traits) ? "" : "call_";
  for (size_t i = 0; i < kIdDigits; ++i, hash /= kDigits.size())
    id += kDigits[hash % kDigits.size()];
  return id;
}

std::string AcceptedCallId(const TemplateTraits& traits, const std::string& id) {
  const bool refused = (id.size() < kIdDigits && traits.refuses_short_ids) ||
                       (id.size() > kIdDigits && traits.refuses_long_ids);
  return refused ? CallId(traits, StableHash(0, id)) : id;
}

}  // namespace sardine::tools
