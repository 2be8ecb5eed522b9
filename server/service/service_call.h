// For the files that implement Service.
#pragma once

#include "server/service/service.h"

namespace sardine::service {

struct Service::Call : std::enable_shared_from_this<Call> {
  engine::RequestId id = 0;
  engine::Clock::time_point arrived = engine::Clock::now();
  std::atomic<bool> cancelled = false;

  // These four are set before it is opened, if it has work for the engine.
  std::string_view job;
  std::string request_id;
  uint64_t cache_scope = 0;
  uint64_t tenant = 0;

  // These three are guarded by the service's mutex.
  int32_t sequences = 0;   // The choices or inputs that have not ended.
  int32_t places = 0;      // That it takes in the queue.
  int64_t held_bytes = 0;  // That it counts for from Submit until it ends.

  std::function<void(absl::Status)> on_error;
  // A worker sets it, and from then on only the delivery thread uses it.
  std::function<void(Call&, engine::Event)> on_event;
};

}  // namespace sardine::service
