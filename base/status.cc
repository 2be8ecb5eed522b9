#include "base/status.h"

#include <cstdio>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "base/error_details.h"

namespace sardine {

void internal::CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return Prepend(ErrorDetails::Of(context, ": "), status);
}

std::string Quote(std::string_view text) {
  constexpr size_t kMaxBytes = 120;
  const std::string shown(text.substr(0, kMaxBytes));
  return Cat("\"", absl::CHexEscape(shown), text.size() > kMaxBytes ? "...\"" : "\"");
}

std::string QuoteIfOdd(std::string_view name) {
  const std::string quoted = Quote(name);
  return !name.empty() && quoted == Cat("\"", name, "\"") ? std::string(name) : quoted;
}

}  // namespace sardine
