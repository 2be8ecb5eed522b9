// Refusals for want of room. Unlike a request that is too large, these are worth sending again.
#pragma once

#include <chrono>

#include "base/error_details.h"

namespace sardine::service {

// How long a client is told to wait.
inline constexpr std::chrono::seconds kRetryAfter(1);

template <typename... Pieces>
absl::Status Busy(const Pieces&... pieces) {
  return WithKind(ErrorKind::kBusy, Exhausted(pieces..., "; try again later"));
}

inline bool IsBusy(const absl::Status& status) {
  return DetailsOf(status).kind == ErrorKind::kBusy;
}

}  // namespace sardine::service
