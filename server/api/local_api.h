#pragma once

#include <memory>
#include <utility>

#include "server/http/exchange.h"

namespace sardine::service {
class Recorder;
}

namespace sardine::api {

// The API as a caller within this process has it. A transport knows only the HttpHandler, so no
// request from the network has a recorder.
class LocalApi : public http::HttpHandler {
 public:
  // A request that generates goes through `recorder`, which may be null.
  virtual void HandleRecorded(http::HttpRequest request,
                              const std::shared_ptr<http::Responder>& responder,
                              std::shared_ptr<service::Recorder> recorder) = 0;

  void Handle(http::HttpRequest request, const std::shared_ptr<http::Responder>& responder) final {
    HandleRecorded(std::move(request), responder, nullptr);
  }
};

}  // namespace sardine::api
