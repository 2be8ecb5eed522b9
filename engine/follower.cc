#include "engine/follower.h"

#include <utility>

#include "base/status.h"
#include "engine/leader.h"
#include "engine/served_weights.h"

namespace sardine::engine {

Follower::Follower(ServedWeights& weights, group::InsetShape insets, StepModel steps,
                   StepTurns turns, group::SocketLink& link)
    : weights_(weights),
      insets_(insets),
      link_(link),
      executor_(
          std::move(steps), [this](Executor::Outcome done) { Report(std::move(done.result)); },
          std::move(turns)),
      changing_([this] { MakeChanges(); }) {}

Follower::~Follower() {
  link_.Stop();
  weights_.Release(ServedWeights::kEverySerial);
  changing_.join();
}

absl::Status Follower::Run() {
  absl::Status status;
  while (status.ok()) status = TakeStep();
  link_.Fail(status);
  return link_.stopped() ? absl::OkStatus() : link_.status();
}

absl::Status Follower::TakeStep() {
  ASSIGN_OR_RETURN(const std::string message, link_.Take(0, group::Channel::kSteps));
  ASSIGN_OR_RETURN(group::StepMessage step, group::DecodeStep(message, insets_));
  if (step.released != 0) {
    weights_.Release(step.released);
    return absl::OkStatus();
  }
  for (kernels::Conditioning& conditioning : step.conditionings) {
    RETURN_IF_ERROR(weights_.Bind(conditioning));
    step.batch.conditionings.push_back(
        std::make_shared<kernels::Conditioning>(std::move(conditioning)));
  }
  executor_.Submit(std::move(step.batch), std::move(step.requests));
  return absl::OkStatus();
}

void Follower::Report(Executor::Result result) {
  if (!result.ok()) return link_.Fail(result.status());
  const kernels::GroupPlace place = link_.place();
  if (!place.last_stage() || place.shard > 0) {
    *result = {.overflowed = std::move(result->overflowed)};
  }
  link_.Post(0, group::Channel::kSteps, group::EncodeReport(*result)).IgnoreError();
}

// A change that fails does so on every rank, and the leader tells its caller.
void Follower::MakeChanges() {
  while (true) {
    const absl::StatusOr<std::string> message = link_.Take(0, group::Channel::kChanges);
    const absl::StatusOr<Change> change =
        message.ok() ? Change::Decode(*message) : message.status();
    if (!change.ok()) return link_.Fail(change.status());
    change->ApplyTo(weights_, /*drain=*/[] {}).IgnoreError();
  }
}

}  // namespace sardine::engine
