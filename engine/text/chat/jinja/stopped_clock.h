// The time that a template sees, held still so that its prompt can be made again.
#pragma once

#include <atomic>
#include <cstdint>

namespace sardine::jinja {

struct LocalTime {
  int64_t microseconds = 0;  // In Unix time, and not negative.
  int32_t utc_offset = 0;    // In seconds to the east.

  // Both are in the zone of this process.
  static LocalTime At(int64_t microseconds);
  static LocalTime Now();

  bool operator==(const LocalTime&) const = default;
};

// Thread-safe.
class StoppedClock {
 public:
  explicit StoppedClock(LocalTime time) : time_(time) {}

  LocalTime Read() {
    was_read_ = true;
    return time_;
  }
  bool was_read() const { return was_read_; }

 private:
  const LocalTime time_;
  std::atomic<bool> was_read_ = false;
};

}  // namespace sardine::jinja
