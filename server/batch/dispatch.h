// Sends a stream of tasks through the API, in an order that suits the engine and in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/api/local_api.h"
#include "server/batch/task.h"

namespace sardine::batch {

struct Outcome {
  std::string result;  // A line of the output.
  bool failed = false;
  std::shared_ptr<const service::Recorder> recorder;  // Null if the task has a fault.
};

// It is called only on the thread of Dispatch.
class TaskSource {
 public:
  virtual ~TaskSource() = default;

  // Null at the end.
  virtual absl::StatusOr<std::optional<Task>> Next() = 0;
  // Once for each task, in no order.
  virtual absl::Status Take(const Task& task, Outcome outcome) = 0;
};

// With up to `width` requests in hand. It stops at the first error of `source`, and as Unavailable
// if the model can answer no more.
absl::Status Dispatch(api::LocalApi& api, int64_t width, TaskSource& source,
                      const std::function<void()>& on_progress);

}  // namespace sardine::batch
