// Holds a stored result to the one that the model has just given for the same request.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "server/verify/claim.h"

namespace sardine::verify {

enum class Verdict { kPassed, kDiffers, kUnchecked };

struct Finding {
  Verdict verdict = Verdict::kPassed;
  std::string why;  // One line, unless it has passed.
};

// The request's run with Claim::ToReplay.
struct Rerun {
  Claim result;
  bool has_new_seed = false;  // As its Recorder says, as is the next.
  bool could_not_repeat = false;
};

// A token's text. Empty for an id that has none.
using TokenText = std::function<std::string_view(int32_t)>;

// All must be equal but what differs between two honest runs: a reply's id and time, the count of
// cached tokens, and an error's line number. What a claim does not record is not held against it.
Finding Judge(const Claim& claim, const Rerun& rerun, const TokenText& text_of);

}  // namespace sardine::verify
