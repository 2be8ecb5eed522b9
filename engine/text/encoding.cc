#include "engine/text/encoding.h"

#include "base/status.h"

namespace sardine::text {

absl::Status Encoding::Check(size_t more) const {
  if (options.cancelled != nullptr && options.cancelled->load(std::memory_order_relaxed)) {
    return absl::CancelledError("cancelled while tokenizing");
  }
  if (static_cast<int64_t>(ids.size() + (options.truncate ? 0 : more)) > options.max_tokens) {
    return absl::OutOfRangeError(Cat("the text has more than ", options.max_tokens, " tokens"));
  }
  return absl::OkStatus();
}

}  // namespace sardine::text
