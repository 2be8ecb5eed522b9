#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/service/job.h"

namespace sardine::service {

// The part that jobs with many inputs and one reply share: each input is a sequence that generates
// nothing, and the reply waits for them all.
class MultiInput {
 public:
  // Hands `work` to the engine. `reply_bytes` is about the size of the results.
  absl::Status Submit(Call& call, engine::EngineRequest work, int64_t reply_bytes);

  // Once the last input has ended, it completes the call, and gives each input's events merged into
  // one.
  std::optional<std::vector<engine::Event>> Add(Call& call, engine::Event event);

  // Of all inputs. A prompt that they share counts once.
  int64_t tokens() const { return tokens_; }

 private:
  std::vector<engine::Event> results_;
  int32_t left_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace sardine::service
