#include "server/net/key_file.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace sardine::net {
namespace {

// Each request is compared with every key.
constexpr size_t kMaxKeys = 4096;
constexpr size_t kMaxKeyBytes = 1024;
constexpr size_t kMaxNameBytes = 64;

// The names that the server makes up have other characters, so none of these can be taken for one.
bool IsFitForKeyName(absl::string_view name) {
  const auto fits = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-' || c == '@';
  };
  return !name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, fits);
}

absl::StatusOr<ApiKey> ParseKeyLine(absl::string_view line, int64_t number) {
  const absl::string_view secret = line.substr(0, line.find_first_of(" \t"));
  absl::string_view name = absl::StripLeadingAsciiWhitespace(line.substr(secret.size()));
  const bool named = absl::ConsumePrefix(&name, "name=");
  if (!IsFitForApiKey({secret.data(), secret.size()}) || (!named && !name.empty())) {
    return Invalid("line ", number, " must be one key, of at most ", kMaxKeyBytes,
                   " ASCII characters and with no space, and then perhaps name=NAME");
  }
  if (named && !IsFitForKeyName(name)) {
    return Invalid("line ", number, " must have a name of 1 to ", kMaxNameBytes,
                   " of the characters A-Z a-z 0-9 . _ - @");
  }
  return ApiKey{std::string(secret), std::string(name), number};
}

}  // namespace

absl::StatusOr<std::vector<ApiKey>> ParseKeyFile(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid("saved as UTF-16; save it as UTF-8");
  }
  std::vector<ApiKey> keys;
  int64_t number = 0;
  for (absl::string_view line : absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (line.empty() || line[0] == '#') continue;
    ASSIGN_OR_RETURN(keys.emplace_back(), ParseKeyLine(line, number));
    if (keys.size() > kMaxKeys) return Invalid("more than ", kMaxKeys, " keys");
  }
  if (keys.empty()) return Invalid("it holds no key");
  return keys;
}

absl::Status CheckKeyNames(const std::vector<ApiKey>& keys) {
  std::map<std::string_view, std::string_view> names;  // By secret.
  for (const ApiKey& key : keys) {
    std::string_view& name = names[key.secret];
    if (name.empty()) name = key.name;
    if (!key.name.empty() && key.name != name) {
      return Invalid("line ", key.line, " gives a key a second name");
    }
  }
  for (const ApiKey& key : keys) {
    if (names.contains(key.name)) {
      return Invalid("line ", key.line, " has a key for a name, and metrics would show it");
    }
  }
  return absl::OkStatus();
}

bool IsFitForApiKey(std::string_view text) {
  return !text.empty() && text.size() <= kMaxKeyBytes &&
         std::ranges::all_of(text, absl::ascii_isgraph);
}

}  // namespace sardine::net
