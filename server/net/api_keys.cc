#include "server/net/api_keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/status.h"

namespace sardine::net {
namespace {

// Each request is compared with every key.
constexpr size_t kMaxKeys = 4096;
constexpr size_t kMaxKeyBytes = 1024;
constexpr int64_t kMaxKeyFileBytes = 8 << 20;

absl::Status AppendKeys(const std::string& path, std::vector<std::string>& keys) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxKeyFileBytes));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid(path, ": saved as UTF-16; save it as UTF-8");
  }
  const size_t before = keys.size();
  int64_t number = 0;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (line.empty() || line[0] == '#') continue;
    if (!IsFitForApiKey(keys.emplace_back(line))) {
      return Invalid(path, ": line ", number, " must be one key, of at most ", kMaxKeyBytes,
                     " ASCII characters and with no space");
    }
    if (keys.size() > kMaxKeys) return Invalid(path, ": more than ", kMaxKeys, " keys");
  }
  return keys.size() > before ? absl::OkStatus() : Invalid(path, ": it holds no key");
}

}  // namespace

bool IsFitForApiKey(std::string_view text) {
  return !text.empty() && text.size() <= kMaxKeyBytes &&
         std::ranges::all_of(text, absl::ascii_isgraph);
}

absl::StatusOr<std::vector<std::string>> ReadApiKeys(const ApiKeyOptions& options) {
  std::vector<std::string> keys;
  if (!options.key.empty()) keys.push_back(options.key);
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
  ASSIGN_OR_RETURN(std::vector<std::string> keys, ReadApiKeys(options));
  for (std::string& key : keys) key = Sha256(key);
  const std::scoped_lock lock(mutex_);
  hashes_ = std::move(keys);
  return absl::OkStatus();
}

size_t ApiKeys::size() const {
  const std::scoped_lock lock(mutex_);
  return hashes_.size();
}

absl::StatusOr<std::string> ApiKeys::Check(std::string_view authorization) const {
  const std::scoped_lock lock(mutex_);
  if (hashes_.empty()) return Sha256(authorization);
  constexpr absl::string_view kScheme = "Bearer ";
  absl::string_view token(authorization.data(), authorization.size());
  if (!absl::StartsWithIgnoreCase(token, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs an API key, sent as Authorization: Bearer KEY");
  }
  token = absl::StripAsciiWhitespace(token.substr(kScheme.size()));
  // Hashes are compared, so that not even a key's length shows, and none is skipped.
  std::string hash = Sha256({token.data(), token.size()});
  int matches = 0;
  for (const std::string& known : hashes_) {
    matches += static_cast<int>(CRYPTO_memcmp(known.data(), hash.data(), hash.size()) == 0);
  }
  if (matches == 0) return absl::UnauthenticatedError("the API key is not one of this server's");
  return hash;
}

}  // namespace sardine::net
