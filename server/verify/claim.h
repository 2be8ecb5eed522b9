#pragma once

#include <string_view>

#include "base/json.h"
#include "server/batch/result_reader.h"
#include "server/service/recorder.h"

namespace sardine::verify {

// A line of a batch's output, which anybody may have written.
struct Claim {
  Json json;
  batch::ResultId id;
  service::Transcript transcript;  // Any part of it may be missing.
  // Whether an object has a key twice. We see only the last, and another reader may not.
  bool repeats_key = false;

  // It takes any spacing and any order of members.
  static absl::StatusOr<Claim> Parse(std::string_view line);

  bool failed() const { return !json["error"].IsNull(); }
  Json body() const { return json["response"]["body"]; }

  // What to run its request with. A line that records no time is tried with that of its reply.
  service::Transcript ToReplay() const;
  // For the Recorder. An error may be the same with any seed.
  bool MustRepeat() const { return transcript.seeds.empty() && !failed(); }
};

}  // namespace sardine::verify
