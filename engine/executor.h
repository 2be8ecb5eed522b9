#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/batch.h"
#include "kernels/sampling.h"

namespace sardine::engine {

// Runs steps in order on a thread of its own, so that the next can be planned while one runs. It
// fills in the placeholders of a step from the tokens that the step before it drew.
class Executor {
 public:
  using Result = absl::StatusOr<kernels::ModelOutput>;
  // The model. There is a draw for each output row.
  using Forward =
      std::function<Result(const kernels::Batch&, std::span<const kernels::SamplingRequest>)>;

  struct Outcome {
    Result result;
    double seconds = 0;  // That the model took.
  };

  // `on_done` gets each step's outcome, on the executor's thread. `await_turn` may be null. It is
  // called before each step, and its time is not the step's.
  Executor(Forward forward, std::function<void(Outcome)> on_done, std::function<void()> await_turn);
  // Waits for the step that is running, and drops the rest.
  ~Executor();

  void Submit(kernels::Batch batch, std::vector<kernels::SamplingRequest> requests);

 private:
  struct Work {
    kernels::Batch batch;
    std::vector<kernels::SamplingRequest> requests;
  };

  void Run();

  const Forward forward_;
  const std::function<void(Outcome)> on_done_;
  const std::function<void()> await_turn_;
  std::mutex mutex_;  // Guards the work and the flag.
  std::condition_variable work_ready_;
  std::deque<Work> work_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace sardine::engine
