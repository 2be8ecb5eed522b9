#pragma once

#include <thread>

#include "engine/executor.h"
#include "engine/group/socket_link.h"
#include "engine/group/step_messages.h"

namespace sardine::engine {

class ServedWeights;

// A rank other than 0: it runs the leader's steps on its own share of the model, and makes the
// leader's changes meanwhile.
class Follower {
 public:
  // `weights` and `link` must outlive it. `steps` runs on those weights.
  Follower(ServedWeights& weights, group::InsetShape insets, StepModel steps, StepTurns turns,
           group::SocketLink& link);
  // It stops the link, and waits for the step and the change in hand.
  ~Follower();

  // Until the link ends. OK if the leader has stopped in good order.
  absl::Status Run();

 private:
  absl::Status TakeStep();
  void Report(Executor::Result result);
  void MakeChanges();

  ServedWeights& weights_;
  const group::InsetShape insets_;
  group::SocketLink& link_;
  Executor executor_;
  std::thread changing_;
};

}  // namespace sardine::engine
