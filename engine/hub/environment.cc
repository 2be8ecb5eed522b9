// HubOptionsFromEnvironment. Names, precedence and defaults are those of huggingface_hub.
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/file.h"
#include "base/status.h"
#include "engine/hub/hub.h"

namespace sardine::hub {
namespace {

using Environment = std::map<std::string, std::string>;
using Names = std::initializer_list<const char*>;

// The value of the first of `names` that has one.
std::string First(const Environment& environment, Names names) {
  for (const char* name : names) {
    const auto found = environment.find(name);
    if (found != environment.end() && !found->second.empty()) return found->second;
  }
  return "";
}

bool IsTrue(const std::string& value) {
  const std::string upper = absl::AsciiStrToUpper(value);
  return upper == "1" || upper == "ON" || upper == "YES" || upper == "TRUE";
}

// Expands a leading ~, $NAME and ${NAME}, which reach us unexpanded from a Dockerfile or a service
// file. Unknown names stay as they are.
std::string Expand(const Environment& environment, std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, "${HOME}");
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const bool braces = path[at + 1] == '{';
    const size_t begin = at + 1 + braces;
    size_t end = begin;
    while (absl::ascii_isalnum(path[end]) || path[end] == '_') ++end;
    const auto found = environment.find(path.substr(begin, end - begin));
    if (found == environment.end() || (braces && path[end] != '}')) {
      at = end;
    } else {
      path.replace(at, end + braces - at, found->second);
      at += found->second.size();
    }
  }
  return path;
}

// The path that one of `names` gives, else `child` within `parent`, else nothing.
std::filesystem::path PathOr(const Environment& environment, Names names,
                             const std::filesystem::path& parent, const char* child) {
  const std::string value = First(environment, names);
  if (!value.empty()) return Expand(environment, value);
  return parent.empty() ? parent : parent / child;
}

std::string FindToken(const Environment& environment, const std::filesystem::path& hf_home) {
  constexpr int64_t kMaxBytes = 1 << 16;
  if (IsTrue(First(environment, {"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return "";
  std::string token = First(environment, {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (absl::StripAsciiWhitespace(token).empty()) {
    const auto file = PathOr(environment, {"HF_TOKEN_PATH"}, hf_home, "token");
    token = ReadFile(file, kMaxBytes).value_or("");
  }
  return std::string(absl::StripAsciiWhitespace(token));
}

}  // namespace

HubOptions HubOptionsFromEnvironment(const Environment& environment) {
  const auto first = [&](Names names) { return First(environment, names); };
  const auto caches = PathOr(environment, {"XDG_CACHE_HOME"}, first({"HOME"}), ".cache");
  const auto hf_home = PathOr(environment, {"HF_HOME"}, caches, "huggingface");

  HubOptions options;
  options.cache = PathOr(environment, {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home, "hub");
  options.token = FindToken(environment, hf_home);
  options.offline = IsTrue(first({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  if (std::string endpoint = first({"HF_ENDPOINT"}); !endpoint.empty()) {
    options.endpoint = std::move(endpoint);
  }
  if (int seconds = 0;
      absl::SimpleAtoi(first({"HF_HUB_DOWNLOAD_TIMEOUT"}), &seconds) && seconds > 0) {
    options.timeout = std::chrono::seconds(seconds);
  }
  options.ca_file = first({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  options.ca_folder = first({"SSL_CERT_DIR"});
  options.http_proxy = first({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  options.https_proxy = first({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"});
  options.no_proxy = first({"no_proxy", "NO_PROXY"});
  return options;
}

}  // namespace sardine::hub
