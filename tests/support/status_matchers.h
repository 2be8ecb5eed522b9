// Assertions on absl::Status and absl::StatusOr.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "base/status.h"

namespace sardine {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The error's message, or "OK". Use as EXPECT_THAT(ErrorOf(f()), HasSubstr("...")).
template <typename T>
std::string ErrorOf(const T& result) {
  return StatusOf(result).ok() ? "OK" : std::string(StatusOf(result).message());
}

}  // namespace sardine

#define ASSERT_OK(...) ASSERT_EQ(::sardine::ErrorOf(__VA_ARGS__), "OK")
#define EXPECT_OK(...) EXPECT_EQ(::sardine::ErrorOf(__VA_ARGS__), "OK")

// NOLINTBEGIN(bugprone-macro-parentheses): the target may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, ...)                  \
  auto SARDINE_JOIN(status_or_, __LINE__) = (__VA_ARGS__); \
  ASSERT_OK(SARDINE_JOIN(status_or_, __LINE__));           \
  target = *std::move(SARDINE_JOIN(status_or_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
