// Errors. absl::Status carries anything that a request, a file or a device can cause;
// SARDINE_CHECK is for our own broken invariants.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace sardine {
namespace internal {

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

// The distributions build abseil with a string_view of its own, which StrCat insists on.
template <typename T>
decltype(auto) CatPiece(const T& piece) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    return absl::string_view(piece.data(), piece.size());
  } else {
    return (piece);
  }
}

}  // namespace internal

// Joins strings and numbers.
template <typename... Pieces>
std::string Cat(const Pieces&... pieces) {
  return absl::StrCat(internal::CatPiece(pieces)...);
}

// The input is wrong.
template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(Cat(pieces...));
}

// The input is well formed, and asks for something that we do not do.
template <typename... Pieces>
absl::Status Unsupported(const Pieces&... pieces) {
  return absl::UnimplementedError(Cat(pieces...));
}

// The input is past a limit of size or work.
template <typename... Pieces>
absl::Status Exhausted(const Pieces&... pieces) {
  return absl::ResourceExhaustedError(Cat(pieces...));
}

// `status` with "context: " before its message. OK stays OK.
absl::Status Annotate(const absl::Status& status, std::string_view context);

// Text from a user or a file, made fit for a one-line message: in quotes, cut to a bounded length,
// with control characters and bytes outside ASCII escaped.
std::string Quote(std::string_view text);

// The same for a name, which needs no quotes unless it is empty, or has been cut or escaped.
std::string QuoteIfOdd(std::string_view name);

}  // namespace sardine

#define SARDINE_CHECK(condition) \
  ((condition) ? void() : ::sardine::internal::CheckFailed(#condition, __FILE__, __LINE__))

#define RETURN_IF_ERROR(expression)                                                        \
  do {                                                                                     \
    if (absl::Status error_status = (expression); !error_status.ok()) return error_status; \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): the target may be a declaration.
#define SARDINE_JOIN_INNER(a, b) a##b
#define SARDINE_JOIN(a, b) SARDINE_JOIN_INNER(a, b)
#define ASSIGN_OR_RETURN(target, ...)                      \
  auto SARDINE_JOIN(status_or_, __LINE__) = (__VA_ARGS__); \
  if (!SARDINE_JOIN(status_or_, __LINE__).ok()) {          \
    return SARDINE_JOIN(status_or_, __LINE__).status();    \
  }                                                        \
  target = *std::move(SARDINE_JOIN(status_or_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
