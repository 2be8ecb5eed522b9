#include "engine/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace sardine::hub {
namespace {

using Clock = std::chrono::steady_clock;
using CurlLong = long;  // NOLINT(google-runtime-int): the type of libcurl's variadic arguments.

// What libcurl's callbacks share during one request.
struct Transfer {
  const HttpRequest& request;
  HttpResponse response;
  absl::Status error;
  Clock::time_point last_byte = Clock::now();
};

size_t OnHeader(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  HttpResponse& response = transfer.response;
  transfer.last_byte = Clock::now();
  const std::string line(data, size);
  if (line.starts_with("HTTP/")) {
    // What came before was an interim response, or a proxy's.
    response.headers.clear();
    if (!absl::SimpleAtoi(line.substr(line.find(' ') + 1, 3), &response.status)) return 0;
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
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

// scheme://host:port, or nothing if `url` is not an HTTP or HTTPS one.
std::string Origin(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto get = [&](CURLUPart part) {
    char* text = nullptr;
    curl_url_get(parsed.get(), part, &text, CURLU_DEFAULT_PORT);
    std::string copy = text == nullptr ? "" : absl::AsciiStrToLower(text);
    curl_free(text);
    return copy;
  };
  const std::string scheme = get(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return Cat(scheme, "://", get(CURLUPART_HOST), ":", get(CURLUPART_PORT));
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

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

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
  Transfer transfer = {.request = request, .response = {.origin = origin}};
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  SetConnectionOptions(origin, request.timeout);
  if (with_token) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, options_.token.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, CurlLong{!request.on_body});
  if (request.offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, Cat(request.offset, "-").c_str());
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
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  transfer.response.wait = std::chrono::seconds(
      std::max<int64_t>(retry_after, SecondsToReset(transfer.response.Header("ratelimit"))));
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

std::string EscapeForUrl(std::string_view text, std::string_view keep) {
  const std::string plain = Cat("-._~", keep);
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || plain.find(c) != std::string::npos) {
      escaped += c;
    } else {
      escaped += absl::AsciiStrToUpper(Cat("%", absl::Hex(c, absl::kZeroPad2)));
    }
  }
  return escaped;
}

}  // namespace sardine::hub
