#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/status.h"

namespace sardine::model {

// What all of a matrix's rows are made from, such as a tensor that is stored transposed. It is
// loaded for the first row that is read, and let go with the last, so a layer's experts are never
// all in memory twice. Thread-safe.
template <typename T>
class HeldWhileRead {
 public:
  HeldWhileRead(int64_t rows, std::function<absl::StatusOr<T>()> load)
      : rows_(rows), load_(std::move(load)) {}

  // For reading `count` rows.
  absl::StatusOr<std::shared_ptr<const T>> Take(int64_t count) {
    const std::scoped_lock lock(mutex_);
    if (value_ == nullptr) {
      ASSIGN_OR_RETURN(T value, load_());
      value_ = std::make_shared<const T>(std::move(value));
      left_ = rows_;
    }
    left_ -= count;
    return left_ > 0 ? value_ : std::exchange(value_, nullptr);
  }

 private:
  const int64_t rows_;
  const std::function<absl::StatusOr<T>()> load_;
  std::mutex mutex_;
  std::shared_ptr<const T> value_;
  int64_t left_ = 0;
};

}  // namespace sardine::model
