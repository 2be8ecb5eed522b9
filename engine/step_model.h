// A model and its device, as an Executor runs them.
#pragma once

#include <concepts>
#include <functional>
#include <span>
#include <utility>

#include "kernels/backend.h"

namespace sardine::engine {

struct StepModel {
  using Requests = std::span<const kernels::SamplingRequest>;  // One for each output row.
  using Result = absl::StatusOr<kernels::ModelOutput>;
  using Start = std::function<kernels::PendingOutput(const kernels::Batch&, Requests)>;

  StepModel(Start own_start, std::function<bool(const kernels::Batch&)> own_runs_ahead)
      : start(std::move(own_start)), runs_ahead(std::move(own_runs_ahead)) {}

  // From a function that runs a step to its end.
  template <std::invocable<const kernels::Batch&, Requests> Forward>
  StepModel(Forward forward)  // NOLINT(google-explicit-constructor): it is such a model.
      : start([forward = std::move(forward)](const kernels::Batch& batch, Requests requests) {
          return Ended(forward(batch, requests));
        }),
        runs_ahead([](const kernels::Batch& /*batch*/) { return false; }) {}

  static kernels::PendingOutput Ended(Result result) {
    return [result = std::move(result)]() mutable { return std::move(result); };
  }

  // As Model::Start.
  Start start;
  // Whether this step may overlap the steps beside it that may too, as Backend::RunsAhead has it:
  // its draws are the backend's last, in their order, and only the backend reads its tokens. Any
  // other step has the device to itself, and no placeholders. It is asked outside the step's turn.
  std::function<bool(const kernels::Batch&)> runs_ahead;
};

// How steps share their device with other work. Each step has a turn.
struct StepTurns {
  // Waits for the turn. That time is not the step's.
  std::function<void()> begin = [] {};
  // In place of `begin`, for a step that would overlap the one before. It gives the turn at once,
  // or false if the device should first fall idle. Another thread may be calling `end`.
  std::function<bool()> extend = [] { return true; };
  // After each step, in their order.
  std::function<void(const kernels::Batch&, const absl::Status&, double seconds)> end =
      [](const kernels::Batch& /*batch*/, const absl::Status& /*status*/, double /*seconds*/) {};
};

}  // namespace sardine::engine
