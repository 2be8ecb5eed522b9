#include "engine/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/url.h"

namespace sardine::hub {
namespace {

using Clock = std::chrono::steady_clock;
using CurlLong = long;  // NOLINT(google-runtime-int): the type of libcurl's variadic arguments.

// What libcurl's callbacks share during one request.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  absl::Status error;
  Clock::time_point last_byte = Clock::now();
};

// Of the final response, and not of an interim one or a proxy's. If it comes twice, the last
// counts.
std::string LastHeader(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  const auto find = [&](size_t index) {
    return curl_easy_header(curl, name, index, CURLH_HEADER, -1, &header) == CURLHE_OK;
  };
  return find(0) && find(header->amount - 1) ? header->value : "";
}

void ReadStatusAndHeaders(CURL* curl, HttpResponse& response) {
  CurlLong status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  response.status = static_cast<int>(status);
  response.headers = {.etag = LastHeader(curl, "etag"),
                      .content_length = LastHeader(curl, "content-length"),
                      .content_range = LastHeader(curl, "content-range"),
                      .error_code = LastHeader(curl, "x-error-code"),
                      .linked_etag = LastHeader(curl, "x-linked-etag"),
                      .linked_size = LastHeader(curl, "x-linked-size"),
                      .repo_commit = LastHeader(curl, "x-repo-commit")};
}

size_t OnHeader(char* /*data*/, size_t /*one*/, size_t size, void* context) {
  static_cast<Transfer*>(context)->last_byte = Clock::now();
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (transfer.response.status == 0) ReadStatusAndHeaders(transfer.curl, transfer.response);
  // An error page is dropped. It does not count as life, so an endless one times out.
  if (!transfer.response.ok()) return size;
  transfer.error = transfer.request.on_body(transfer.response, {data, size});
  transfer.last_byte = Clock::now();
  return transfer.error.ok() ? size : CURL_WRITEFUNC_ERROR;
}

// libcurl calls this about once a second when idle. Its own low-speed limit averages over several
// seconds, and so notices a stall late.
int OnTick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  const Transfer& transfer = *static_cast<Transfer*>(context);
  return Clock::now() - transfer.last_byte > transfer.request.timeout ? 1 : 0;
}

// Empty if `text` is not an HTTP or HTTPS URL.
std::string Origin(const std::string& text) {
  const std::optional<Url> url = Url::ParseLeniently(text);
  return url && url->IsHttp() ? url->Origin() : "";
}

absl::Status CurlError(CURLcode code, const std::string& origin) {
  const std::string message = Cat(origin, ": ", curl_easy_strerror(code));
  switch (code) {
    case CURLE_ABORTED_BY_CALLBACK:
    case CURLE_OPERATION_TIMEDOUT:
      return absl::UnavailableError(Cat(origin, ": timed out"));
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return absl::FailedPreconditionError(Cat(message, "; SSL_CERT_FILE names the CAs to trust"));
    default:
      return absl::UnavailableError(message);
  }
}

// Of a header such as `"api";r=0;t=55`: the seconds until each limit that is used up starts again.
int64_t SecondsToReset(const std::string& header) {
  int64_t longest = 0;
  for (const absl::string_view limit : absl::StrSplit(header, ',')) {
    int64_t remaining = 0;
    int64_t seconds = 0;
    bool sound = true;
    for (absl::string_view parameter : absl::StrSplit(limit, ';')) {
      parameter = absl::StripAsciiWhitespace(parameter);
      if (absl::ConsumePrefix(&parameter, "r=")) sound &= absl::SimpleAtoi(parameter, &remaining);
      if (absl::ConsumePrefix(&parameter, "t=")) sound &= absl::SimpleAtoi(parameter, &seconds);
    }
    if (sound && remaining == 0) longest = std::max(longest, seconds);
  }
  return longest;
}

bool RefusesAccess(const HttpResponse& response) {
  return response.status == 401 || response.status == 403;
}

}  // namespace

Http::Http(const HubOptions& options)
    : options_(options), curl_(curl_easy_init(), curl_easy_cleanup) {}

absl::StatusOr<HttpResponse> Http::Send(const HttpRequest& request) {
  constexpr int kMaxRedirects = 10;
  if (curl_ == nullptr) return absl::InternalError("cannot start libcurl");
  if (Origin(request.url).empty()) return Invalid("HF_ENDPOINT must be an http or https URL");
  if (!std::ranges::all_of(options_.token, absl::ascii_isgraph)) {
    return Invalid("the token (HF_TOKEN, or the token file) has characters that no token has");
  }
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    ASSIGN_OR_RETURN(HttpResponse response, SendWithBestToken(request, url));
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || (request.follow && !request.follow(response))) return response;
    url = next;
    if (Origin(url).empty()) return Invalid(response.origin, ": redirects to a non-HTTP address");
  }
  return Invalid(Origin(url), ": too many redirects");
}

// The hub refuses an expired token even for a model that needs none.
absl::StatusOr<HttpResponse> Http::SendWithBestToken(const HttpRequest& request,
                                                     const std::string& url) {
  const bool with_token =
      !options_.token.empty() && !token_refused_ && Origin(url) == Origin(options_.endpoint);
  ASSIGN_OR_RETURN(HttpResponse first, SendOnce(request, url, with_token));
  if (!with_token || !RefusesAccess(first)) return first;
  ASSIGN_OR_RETURN(HttpResponse second, SendOnce(request, url, /*with_token=*/false));
  if (RefusesAccess(second)) return first;
  token_refused_ = second.status < 400;
  if (token_refused_ && options_.notice) {
    options_.notice(Cat("the hub refuses the token (HTTP ", first.status,
                        "); going on without it; renew HF_TOKEN, or the token file"));
  }
  return second;
}

absl::StatusOr<HttpResponse> Http::SendOnce(const HttpRequest& request, const std::string& url,
                                            bool with_token) {
  const std::string origin = Origin(url);
  CURL* curl = curl_.get();
  Transfer transfer = {.curl = curl, .request = request, .response = {.origin = origin}};
  curl_easy_reset(curl);
  SetConnectionOptions(origin, request.timeout);
  if (with_token) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, options_.token.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, CurlLong{!request.on_body});
  if (request.offset > 0 || request.end > 0) {
    const std::string last = request.end > 0 ? Cat(request.end - 1) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, Cat(request.offset, "-", last).c_str());
  }
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnTick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  // Closing a connection later may tick, when `transfer` is gone.
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);
  RETURN_IF_ERROR(transfer.error);
  if (code != CURLE_OK) return CurlError(code, origin);
  ReadStatusAndHeaders(curl, transfer.response);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  transfer.response.wait = std::chrono::seconds(
      std::max<int64_t>(retry_after, SecondsToReset(LastHeader(curl, "ratelimit"))));
  return std::move(transfer.response);
}

void Http::SetConnectionOptions(const std::string& origin, std::chrono::milliseconds timeout) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "sardine");
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CurlLong{timeout.count()});
  // Or a timeout would still wait for a name lookup that hangs.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  // Set even when empty, which keeps libcurl from reading the process's environment.
  const std::string& proxy =
      origin.starts_with("https:") ? options_.https_proxy : options_.http_proxy;
  curl_easy_setopt(curl, CURLOPT_PROXY, proxy.c_str());
  curl_easy_setopt(curl, CURLOPT_NOPROXY, options_.no_proxy.c_str());
  if (!options_.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, options_.ca_file.c_str());
  if (!options_.ca_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, options_.ca_folder.c_str());
  }
}

}  // namespace sardine::hub
