#include "server/images/download.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "base/out_of_memory.h"
#include "base/status.h"

namespace sardine::images {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): the type of libcurl's variadic arguments.

// Under a scheme with no port of its own, a port that is written is kept, and no other.
std::optional<Url> ParseDomain(std::string_view domain) {
  if (domain.find_first_of("/?*") != std::string_view::npos) return std::nullopt;
  return Url::Parse(Cat("domain://", domain));
}

bool IsListed(const Policy& policy, const Url& url) {
  const std::string port = !url.port.empty() ? url.port : url.scheme == "http" ? "80" : "443";
  return std::ranges::any_of(policy.allowed_domains, [&](const std::string& domain) {
    const std::optional<Url> listed = ParseDomain(domain);
    return listed && listed->host == url.host && (listed->port.empty() || listed->port == port);
  });
}

// What libcurl's callbacks share during one request.
struct Transfer {
  const Policy& policy;
  absl::FunctionRef<bool()> ended;
  std::string body;
  absl::Status error;
};

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const MustAllocate must_allocate;  // No exception may pass through libcurl.
  transfer.error =
      std::ssize(transfer.body) + static_cast<int64_t>(size) > transfer.policy.max_bytes
          ? TooManyBytes(transfer.policy)
          : CatchOutOfMemory([&] { transfer.body.append(data, size); });
  return transfer.error.ok() ? size : CURL_WRITEFUNC_ERROR;
}

int OnTick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  const MustAllocate must_allocate;
  return static_cast<Transfer*>(context)->ended() ? 1 : 0;
}

struct Reply {
  CurlLong status = 0;
  std::string redirect;  // Empty for none.
};

absl::StatusOr<Reply> Get(const Url& url, std::chrono::milliseconds timeout, Transfer& transfer) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) return absl::InternalError("cannot be fetched: libcurl does not start");
  curl_easy_setopt(curl, CURLOPT_URL, Cat(url.Origin(), url.target).c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "sardine");
  curl_easy_setopt(curl, CURLOPT_PROXY, "");  // Or libcurl would read the environment.
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<CurlLong>(timeout.count(), 1));
  // Or a timeout would still wait for a name lookup that hangs.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, curl_off_t{transfer.policy.max_bytes});
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnTick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.error);
  if (code == CURLE_FILESIZE_EXCEEDED) return TooManyBytes(transfer.policy);
  if (code != CURLE_OK) {
    return Invalid("cannot be fetched from ", url.Origin(), ": ", curl_easy_strerror(code));
  }
  Reply reply;
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) reply.redirect = redirect;
  return reply;
}

}  // namespace

bool IsDomain(std::string_view text) { return ParseDomain(text).has_value(); }

absl::StatusOr<Url> AllowedUrl(const Policy& policy, std::string_view text) {
  if (policy.allowed_domains.empty()) {
    return Invalid(
        "is a web address, and the server fetches none without --allowed-media-domains; send the "
        "image itself");
  }
  std::optional<Url> url = Url::Parse(text.substr(0, text.find('#')));
  if (!url || !url->IsHttp()) {
    return Invalid("must be an http or https URL in ASCII, with no space, user or password");
  }
  if (IsListed(policy, *url)) return *std::move(url);
  return Invalid("is on ", Quote(url->Authority()),
                 ", which --allowed-media-domains does not list");
}

absl::StatusOr<std::string> Download(const Policy& policy, std::string_view url,
                                     std::chrono::milliseconds timeout,
                                     absl::FunctionRef<bool()> ended) {
  using Clock = std::chrono::steady_clock;
  constexpr int kMaxRedirects = 5;
  const Clock::time_point deadline = Clock::now() + timeout;
  ASSIGN_OR_RETURN(Url next, AllowedUrl(policy, url));
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Transfer transfer = {policy, ended};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    ASSIGN_OR_RETURN(const Reply reply, Get(next, left, transfer));
    if (reply.status == 200) {
      transfer.body.shrink_to_fit();
      return std::move(transfer.body);
    }
    if (reply.redirect.empty()) {
      return Invalid("cannot be fetched from ", next.Origin(), ": HTTP status ", reply.status);
    }
    absl::StatusOr<Url> target = AllowedUrl(policy, reply.redirect);
    if (!target.ok()) return Invalid("redirects to an address that ", target.status().message());
    next = *std::move(target);
  }
  return Invalid("redirects more than ", kMaxRedirects, " times");
}

}  // namespace sardine::images
