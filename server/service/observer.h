#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/service/types.h"

namespace sardine::service {

enum class Ending {
  kCompleted,
  kRefused,      // For want of room or time.
  kExpired,      // Its deadline passed.
  kAbandoned,    // Its client left with nothing.
  kInterrupted,  // Its client left a stream that had begun, or stopped reading it.
  kFailed,       // For any other reason, such as a bad input.
};
inline constexpr size_t kEndings = static_cast<size_t>(Ending::kFailed) + 1;

// Hears how a service's requests go, on any thread, and before their clients do. It must not block.
// This one ignores it all.
class ServiceObserver {
 public:
  virtual ~ServiceObserver() = default;

  // These four are for each request that has work for the model, by its client's key_name. It
  // waits from OnArrive until OnWaitOver, which comes when it is first in a step, or else just
  // before OnEnd. Each comes once, even for a request that is refused.
  virtual void OnArrive(const std::string& /*key*/) {}
  // It was not `queued` if it was turned away as it came, or failed before any step.
  virtual void OnWaitOver(const std::string& /*key*/, double /*seconds*/, bool /*queued*/) {}
  virtual void OnWork(const std::string& /*key*/, int64_t /*prompt_tokens*/,
                      int64_t /*new_tokens*/) {}
  virtual void OnEnd(const std::string& /*key*/, Ending /*ending*/) {}

  // A request's inputs have been computed. Only a generation has a first token.
  virtual void OnPrompt(int64_t /*tokens*/, std::optional<double> /*first_token_seconds*/) {}
  // A choice has a new token, so long after its last one if it had any.
  virtual void OnToken(std::optional<double> /*gap_seconds*/) {}
  // `seconds` run from its first token to its last.
  virtual void OnChoiceEnd(engine::FinishReason /*finish*/, int32_t /*tokens*/,
                           double /*seconds*/) {}
  // `job` is one of JobsOf's.
  virtual void OnComplete(std::string_view /*job*/, const std::string& /*request_id*/,
                          const GenerateSummary& /*summary*/) {}
};

}  // namespace sardine::service
