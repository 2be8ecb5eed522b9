// The input is a key file.
//
// Each key must be the first word of its line, no name may be a key or need escaping, and the keys
// must read the same when they are written out again.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "server/net/key_file.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {

void FuzzOne(std::string_view input) {
  const absl::StatusOr<std::vector<net::ApiKey>> keys = net::ParseKeyFile(input);
  const absl::Status status = keys.ok() ? net::CheckKeyNames(*keys) : keys.status();
  CheckRefusal(status);
  if (!status.ok()) return;
  FUZZ_CHECK(!keys->empty(), input);

  const std::vector<std::string> lines = absl::StrSplit(std::string(input), '\n');
  std::string written;
  for (const net::ApiKey& key : *keys) {
    const std::string& line = lines.at(key.line - 1);
    const size_t start = line.find_first_not_of(" \t\r\v\f\xEF\xBB\xBF");
    const size_t end = line.find_first_of(" \t\r\v\f", start);
    FUZZ_CHECK(key.secret == line.substr(start, end - start) && key.secret[0] != '#', line);
    FUZZ_CHECK(net::IsFitForApiKey(key.secret), line);
    FUZZ_CHECK(key.name.empty() || net::IsFitForApiKey(key.name), line);
    FUZZ_CHECK(key.name.find_first_of("\"\\:()") == std::string::npos, line);
    FUZZ_CHECK(std::ranges::count(*keys, key.name, &net::ApiKey::secret) == 0, line);
    written += Cat(key.secret, key.name.empty() ? "" : " name=", key.name, "\n");
  }
  const absl::StatusOr<std::vector<net::ApiKey>> again = net::ParseKeyFile(written);
  const auto same = [](const net::ApiKey& a, const net::ApiKey& b) {
    return a.secret == b.secret && a.name == b.name;
  };
  FUZZ_CHECK(again.ok() && std::ranges::equal(*keys, *again, same), written);
}

}  // namespace sardine
