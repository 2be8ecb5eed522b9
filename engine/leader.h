// What rank 0 of a group does besides its own share of the work. It alone schedules and takes
// calls, and has the other ranks do each step and each change along with it. follower.h is their
// side.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/group/socket_link.h"
#include "engine/live_weights.h"
#include "engine/step_model.h"

namespace sardine::engine {

// A call of LiveWeights, on its way to the other ranks.
struct Change {
  enum Kind : uint8_t { kLoadAdapter, kUnloadAdapter, kReplace, kSleep, kWake };

  uint8_t kind = kLoadAdapter;
  std::string name;  // Of an adapter, or of a version.
  std::string path;
  int32_t level = 0;
  bool replace = false;
  bool weights = false;
  bool cache = false;

  std::string Encode() const;
  static absl::StatusOr<Change> Decode(std::string_view bytes);
  absl::Status ApplyTo(LiveWeights& own, const std::function<void()>& drain) const;
};

// `own` and `link` must outlive the result.
std::unique_ptr<LiveWeights> LeadChanges(LiveWeights& own, group::SocketLink& link);

// A step ends once every rank has reported, and one that fails on any loses the group. Each
// sequence must name its weights.
StepModel LeadSteps(StepModel own, int hidden, group::SocketLink& link);

}  // namespace sardine::engine
