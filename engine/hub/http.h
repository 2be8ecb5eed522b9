// HTTP requests over libcurl, with our own rules for redirects and stalls.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/hub/hub.h"

namespace sardine::hub {

// The headers that the client reads. One that is missing is empty.
struct HubHeaders {
  std::string etag;
  std::string content_length;
  std::string content_range;
  std::string error_code;  // X-Error-Code, and so on.
  std::string linked_etag;
  std::string linked_size;
  std::string repo_commit;
};

struct HttpResponse {
  int status = 0;
  std::string origin;  // Of the server that answered.
  HubHeaders headers;
  std::chrono::seconds wait{0};  // How long it asks us to stay away, by Retry-After or RateLimit.

  bool ok() const { return status / 100 == 2; }
};

struct HttpRequest {
  std::string url;
  std::chrono::milliseconds timeout;  // The longest time without a byte.
  int64_t offset = 0;                 // If not 0, asks for the bytes from there on.
  int64_t end = 0;                    // If not 0, asks for those before it alone.
  // Receives the body of a 2xx response piece by piece; an error ends the request. Without it, the
  // request is a HEAD.
  std::function<absl::Status(const HttpResponse&, std::string_view piece)> on_body;
  // Asked about each redirect. Without it, all are followed.
  std::function<bool(const HttpResponse&)> follow;
};

// Keeps connections open from one request to the next. Not thread-safe.
class Http {
 public:
  // `options` must outlive this object.
  explicit Http(const HubOptions& options);

  // The last response, whatever its status. An error that another try may cure is Unavailable.
  // Errors show a URL's origin only, since the rest may hold a password or a signature. Once the
  // hub has refused the token and answered without it, the token is no longer sent.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request);

 private:
  absl::StatusOr<HttpResponse> SendWithBestToken(const HttpRequest& request,
                                                 const std::string& url);
  absl::StatusOr<HttpResponse> SendOnce(const HttpRequest& request, const std::string& url,
                                        bool with_token);
  void SetConnectionOptions(const std::string& origin, std::chrono::milliseconds timeout);

  const HubOptions& options_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool token_refused_ = false;
};

}  // namespace sardine::hub
