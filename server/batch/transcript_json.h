// The member `transcript` of a result. It is a stored format.
#pragma once

#include "base/json.h"
#include "base/json_writer.h"
#include "server/service/recorder.h"

namespace sardine::batch {

// Adds the member to the object that is open, unless there is nothing in it.
void WriteTranscript(const service::Transcript& transcript, JsonWriter& json);

// From the member's value. What is missing or null stays empty.
absl::StatusOr<service::Transcript> ReadTranscript(const Json& json);

// The latest time that a transcript may have, in Unix time: the end of the year 9999.
inline constexpr int64_t kLastSecond = 253'402'300'799;

}  // namespace sardine::batch
