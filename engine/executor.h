#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/step_model.h"

namespace sardine::engine {

// Runs steps in order on a thread of its own, so that the next can be planned while one runs. If
// the model lets it, it also starts the next while one runs, and a second thread waits for their
// ends. A step's placeholders are then left to the device. Otherwise it fills them in from the
// tokens that the step before drew.
class Executor {
 public:
  using Result = StepModel::Result;

  struct Outcome {
    Result result;
    double seconds = 0;  // From its start, or from the end of the step before if that came later.
  };

  // `on_done` gets each step's outcome, in order, on either thread.
  Executor(StepModel model, std::function<void(Outcome)> on_done, StepTurns turns = {});
  // Waits for the steps that have started, and drops the rest.
  ~Executor();

  void Submit(kernels::Batch batch, std::vector<kernels::SamplingRequest> requests);

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Step {
    kernels::Batch batch;  // It keeps its weights and adapters loaded.
    std::vector<kernels::SamplingRequest> requests;
    Time started;
    kernels::PendingOutput output;
  };

  void StartSteps();
  std::unique_ptr<Step> AwaitNext();
  size_t AwaitFewerThan(size_t steps);
  void FillPlaceholders(Step& step) const;
  void FinishSteps();
  void Finish(Step& step);

  const StepModel model_;
  const std::function<void(Outcome)> on_done_;
  const StepTurns turns_;

  // Of the last step that ended. They are the finishing thread's while any step is in `running_`.
  std::vector<int32_t> drawn_;
  Time ended_;

  std::mutex mutex_;  // Guards the members down to the threads.
  std::condition_variable may_start_;
  std::condition_variable has_room_;
  std::condition_variable may_finish_;
  std::deque<std::unique_ptr<Step>> waiting_;
  std::deque<std::unique_ptr<Step>> running_;
  bool stopping_ = false;
  bool all_started_ = false;

  std::thread finishing_;
  std::thread starting_;
};

}  // namespace sardine::engine
