// Refusals for want of room. Unlike a request that is too large, these are worth sending again.
#pragma once

#include <chrono>

#include "absl/strings/cord.h"
#include "base/status.h"

namespace sardine::service {

// How long a client is told to wait.
inline constexpr std::chrono::seconds kRetryAfter(1);
inline constexpr char kBusyMark[] = "sardine/busy";

template <typename... Pieces>
absl::Status Busy(const Pieces&... pieces) {
  absl::Status status = Exhausted(pieces..., "; try again later");
  status.SetPayload(kBusyMark, absl::Cord());
  return status;
}

inline bool IsBusy(const absl::Status& status) { return status.GetPayload(kBusyMark).has_value(); }

}  // namespace sardine::service
