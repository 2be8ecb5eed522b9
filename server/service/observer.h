#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/service/types.h"

namespace sardine::service {

// Hears how a service's requests go, on its delivery thread, and before their clients do. It must
// not block. This one ignores it all.
class ServiceObserver {
 public:
  virtual ~ServiceObserver() = default;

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
