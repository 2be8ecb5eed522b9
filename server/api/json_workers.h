#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "base/work_queue.h"
#include "server/http/exchange.h"
#include "server/service/client_info.h"

namespace sardine::api {

// Threads that read and write JSON, so that neither the sockets nor the service wait for it. Large
// texts have a thread of their own: they hold up no small one, and only one is in memory as a tree.
class JsonWorkers {
 public:
  // `bytes` is about the size of the text. Each thread is shared equally among tenants. A task that
  // runs out of memory fails `responder`.
  void Post(const service::ClientInfo& client, std::shared_ptr<http::Responder> responder,
            int64_t bytes, std::function<void()> task);
  // Waits for the tasks that are running, and drops all others, now and later.
  void Stop();

 private:
  std::mutex mutex_;
  std::unique_ptr<WorkQueue> small_ = std::make_unique<WorkQueue>();
  std::unique_ptr<WorkQueue> large_ = std::make_unique<WorkQueue>();
};

}  // namespace sardine::api
