// Refusals for want of room or time. Unlike a request that is too large, these are worth sending
// again.
#pragma once

#include <chrono>

#include "base/error_details.h"

namespace sardine {

// With the time that the client is told to wait.
template <typename... Pieces>
absl::Status BusyFor(std::chrono::seconds retry_after, const Pieces&... pieces) {
  ErrorDetails details = ErrorDetails::Of(Cat(pieces..., "; try again later"));
  details.kind = ErrorKind::kBusy;
  details.retry_after = retry_after;
  return details.ToStatus(absl::StatusCode::kResourceExhausted);
}

template <typename... Pieces>
absl::Status Busy(const Pieces&... pieces) {
  return BusyFor(ErrorDetails().retry_after, pieces...);
}

inline bool IsBusy(const absl::Status& status) {
  return DetailsOf(status).kind == ErrorKind::kBusy;
}

}  // namespace sardine
