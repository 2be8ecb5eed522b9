// One request and its reply: all that a transport and the API know of each other.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/http_error.h"

namespace sardine::http {

struct HttpRequest {
  std::string method;  // HEAD arrives as GET.
  std::string target;  // Its path and query, as they were sent: percent-encoded.
  std::string body;
  std::string authorization;  // That field's value, or else x-api-key's as a bearer token.
  std::string id;             // The client's own, or one that was made up for it.
  bool surplus = false;       // Whether its connection is beyond the limit on their number.
  std::string host;           // That field's value, or else the authority of an absolute target.
  std::string origin;         // That field's value.
  std::string wanted_fields;  // The value of Access-Control-Request-Headers.
  std::string certificate;    // The client's, as PEM, if the server asked for one.
};

// Takes one reply. It is thread-safe and never blocks, and calls after the end do nothing.
class Responder {
 public:
  virtual ~Responder() = default;

  // The whole reply, with status 200.
  void Reply(std::string json) { ReplyAs("application/json", std::move(json)); }
  virtual void ReplyAs(std::string_view content_type, std::string body) = 0;
  // Or a part of one, as whole server-sent events.
  virtual void Stream(std::string_view events, bool last) = 0;
  // Ends the reply. Once a stream has begun, the error is its last event.
  virtual void Fail(const HttpError& error) = 0;

  // Whether the reply has ended, or nobody waits for it any more.
  virtual bool Ended() const = 0;
  // Has `cancel` called if the reply fails or its client leaves, at once if that has happened.
  // It replaces an earlier one, and is destroyed when the reply ends.
  virtual void OnAbandon(std::function<void()> cancel) = 0;

  // The rest matter only on a connection. This sets a field in the header of a reply that has not
  // begun. Both must be fit for one.
  virtual void SetField(std::string_view /*name*/, std::string_view /*value*/) {}
  // Has `fill` called whenever the client has had nothing for a while. It must not block.
  virtual void OnSilence(const std::function<void()>& /*fill*/) {}
  // Takes the place of ErrorFormat::event. It is called under a lock, on any thread.
  virtual void SetErrorEvent(const std::function<std::string(const HttpError&)>& /*event*/) {}
};

// The status of a request whose client left before its reply had ended, as nginx has it.
inline constexpr int kClientLeft = 499;

// A transport calls it on the thread that moves all bytes, so it must hand real work to another.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // The shape of any error in reply to a request. Its target may be empty.
  virtual ErrorFormat ErrorFormatOf(const HttpRequest& header) const = 0;
  // Further fields for any reply to a request, the transport's own refusals included. Each line
  // ends with CRLF.
  virtual std::string ReplyFields(const HttpRequest& /*header*/) const { return ""; }
  // Whose share of the limits on bodies and replies a request takes.
  virtual uint64_t TenantOf(const HttpRequest& /*header*/) const { return 0; }
  // May refuse a request by its header, so that its body is never held.
  virtual std::optional<HttpError> Screen(const HttpRequest& /*header*/) { return std::nullopt; }
  virtual void Handle(HttpRequest request, const std::shared_ptr<Responder>& responder) = 0;
  // Hears once of each request that was handled or refused. A stream that failed has its error's
  // status.
  virtual void OnEnd(const HttpRequest& /*header*/, int /*status*/) {}
};

}  // namespace sardine::http
