// The Attention service's two methods, from a request's message to its reply's.
#pragma once

#include "sardine/attention.h"
#include "sardine/v1/attention.pb.h"

namespace sardine::rpc {

absl::StatusOr<v1::AttendResponse> Answer(Attention& attention, const v1::AttendRequest& request,
                                          const Proceed& proceed);
absl::StatusOr<v1::ExplainResponse> Answer(Attention& attention, const v1::ExplainRequest& request,
                                           const Proceed& proceed);

}  // namespace sardine::rpc
