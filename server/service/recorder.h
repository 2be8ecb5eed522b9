// Records a generation so that it can be checked, and plays such a record back.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/request.h"
#include "engine/text/chat/jinja/stopped_clock.h"

namespace sardine::service {

// What a generation took from chance and from the clock, and the tokens that it gave.
struct Transcript {
  std::vector<uint64_t> seeds;               // By prompt.
  std::optional<jinja::LocalTime> time;      // If the chat template asked for it.
  std::vector<std::vector<int32_t>> tokens;  // By choice, as a reply numbers them.

  bool operator==(const Transcript&) const = default;
};

// It serves one run of one request. Thread-safe.
class Recorder {
 public:
  // The run takes the time of `earlier`, and its seeds unless the request has one. It expects its
  // tokens, which makes it quick if they are right. Nothing of `earlier` needs to be sound. With
  // `must_repeat`, a request that would sample with a new seed fails instead.
  explicit Recorder(Transcript earlier = {}, bool must_repeat = false);

  // The job calls these, in this order.
  const std::shared_ptr<jinja::StoppedClock>& clock() const { return clock_; }
  // The seed for the next prompt, which would otherwise get `seed`.
  uint64_t NextSeed(uint64_t seed, bool from_request);
  // `choices` is the number that the reply has for each part.
  absl::Status Prepare(std::span<engine::EngineRequest> parts, int64_t choices, int32_t vocabulary);
  void Add(int32_t choice, std::span<const kernels::SampledToken> tokens);

  // Of this run so far.
  Transcript transcript() const;
  // Whether a seed was neither the request's nor that of `earlier`.
  bool has_new_seed() const;
  // Whether the run failed for that reason.
  bool could_not_repeat() const;

 private:
  const Transcript earlier_;
  const bool must_repeat_;
  const std::shared_ptr<jinja::StoppedClock> clock_;

  mutable std::mutex mutex_;  // Guards the rest.
  Transcript made_;           // But for its time.
  bool has_new_seed_ = false;
  bool could_not_repeat_ = false;
};

}  // namespace sardine::service
