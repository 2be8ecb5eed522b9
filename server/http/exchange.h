// One request and its reply: all that a transport and the API know of each other.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/http/errors.h"

namespace sardine {

struct HttpRequest {
  std::string method;  // HEAD arrives as GET.
  std::string target;  // As it was sent: percent-encoded, and with its query.
  std::string body;
};

// Takes one reply. It is thread-safe and never blocks, and calls after the end do nothing.
class Responder {
 public:
  virtual ~Responder() = default;

  // The whole reply, with status 200.
  virtual void Reply(std::string json) = 0;
  // Or a part of one, as whole server-sent events.
  virtual void Stream(std::string_view events, bool last) = 0;
  // Ends the reply. Once a stream has begun, the error is its last event.
  virtual void Fail(const ApiError& error) = 0;

  // Whether the reply has ended, or nobody waits for it any more.
  virtual bool Ended() const = 0;
  // Has `cancel` called if the reply fails or its client leaves, at once if that has happened.
  // It replaces an earlier one, and is destroyed when the reply ends.
  virtual void OnAbandon(std::function<void()> cancel) = 0;
};

}  // namespace sardine
