#include "server/net/api_keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/file.h"
#include "base/status.h"

namespace sardine::net {
namespace {

constexpr int64_t kMaxKeyFileBytes = 8 << 20;

absl::Status AppendKeys(const std::string& path, std::vector<ApiKey>& keys) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxKeyFileBytes));
  const absl::StatusOr<std::vector<ApiKey>> parsed = ParseKeyFile(text);
  if (!parsed.ok()) return Annotate(parsed.status(), path);
  keys.insert(keys.end(), parsed->begin(), parsed->end());
  return Annotate(CheckKeyNames(keys), path);
}

}  // namespace

absl::StatusOr<std::vector<ApiKey>> ReadApiKeys(const ApiKeyOptions& options) {
  std::vector<ApiKey> keys;
  if (!options.key.empty()) keys.push_back({.secret = options.key});
  if (!options.file.empty()) RETURN_IF_ERROR(Annotate(AppendKeys(options.file, keys), "API keys"));
  return keys;
}

std::string Sha256(std::string_view bytes) {
  std::string hash(SHA256_DIGEST_LENGTH, 0);
  SARDINE_CHECK(SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
                       reinterpret_cast<unsigned char*>(hash.data())) != nullptr);
  return hash;
}

absl::Status ApiKeys::Load(const ApiKeyOptions& options) {
  ASSIGN_OR_RETURN(std::vector<ApiKey> keys, ReadApiKeys(options));
  for (ApiKey& key : keys) key.secret = Sha256(key.secret);
  const std::scoped_lock lock(mutex_);
  hashed_ = std::move(keys);
  return absl::OkStatus();
}

size_t ApiKeys::size() const {
  const std::scoped_lock lock(mutex_);
  return hashed_.size();
}

absl::StatusOr<ApiKey> ApiKeys::Check(std::string_view authorization) const {
  const std::scoped_lock lock(mutex_);
  if (hashed_.empty()) return ApiKey{.secret = Sha256(authorization)};
  constexpr absl::string_view kScheme = "Bearer ";
  absl::string_view token(authorization.data(), authorization.size());
  if (!absl::StartsWithIgnoreCase(token, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs an API key, sent as Authorization: Bearer KEY");
  }
  token = absl::StripAsciiWhitespace(token.substr(kScheme.size()));
  // Hashes are compared, so that not even a key's length shows, and none is skipped.
  const std::string hash = Sha256({token.data(), token.size()});
  const ApiKey* match = nullptr;
  for (const ApiKey& known : hashed_) {
    if (CRYPTO_memcmp(known.secret.data(), hash.data(), hash.size()) != 0) continue;
    // A key may be listed again, to name it.
    if (match == nullptr || !known.name.empty()) match = &known;
  }
  if (match == nullptr) {
    return absl::UnauthenticatedError("the API key is not one of this server's");
  }
  return *match;
}

}  // namespace sardine::net
