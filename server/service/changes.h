// The changes that an operator can make to a running server, in no particular protocol. admin.proto
// describes each. Errors name fields as the structs here do.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "engine/live_weights.h"

namespace sardine::service {

// What becomes of the requests that have begun.
enum class InFlight {
  kWait,   // The change waits for their end.
  kAbort,  // They fail as Unavailable.
  kKeep,   // They go on, with the weights that they began with.
};

struct LoadAdapter {
  std::string name;
  std::string path;
  bool replace = false;
};

struct UnloadAdapter {
  std::string name;
};

struct ReplaceWeights {
  std::string path;  // Empty for that of the current weights.
  std::string weight_version;
  bool abort_requests = false;
};

struct Sleep {
  int64_t level = 1;
  InFlight mode = InFlight::kWait;
};

struct Wake {
  bool weights = true;
  bool cache = true;
};

struct Pause {
  InFlight mode = InFlight::kWait;
  bool clear_cache = false;  // Unless requests are kept.
};

struct Resume {};
struct ResetCaches {};

struct Change {
  using Action = std::variant<LoadAdapter, UnloadAdapter, ReplaceWeights, Sleep, Wake, Pause,
                              Resume, ResetCaches>;

  Action action;
  // Without a name, an adapter is unloaded where it is, and adapters and weights are loaded into
  // the first model that generates. The other changes are then for every model.
  std::string model;
};

struct ModelState {
  std::string name;
  engine::WeightsStatus weights;
  bool asleep = false;
  bool paused = false;
};

}  // namespace sardine::service
