#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace sardine {

// Host memory that lives as long as the arena. It comes zeroed and aligned to a cache line, on huge
// pages where the system has them, and takes no room until it is written. Not thread-safe.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <typename T>
  absl::StatusOr<T*> Allocate(int64_t count) {
    const absl::StatusOr<void*> bytes = AllocateBytes(count * sizeof(T));
    if (!bytes.ok()) return bytes.status();
    return static_cast<T*>(*bytes);
  }

 private:
  absl::StatusOr<void*> AllocateBytes(size_t size);

  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> unused_;   // The end of the last mapping.
  std::vector<std::byte*> gaps_;  // After each allocation, for AddressSanitizer to watch.
};

}  // namespace sardine
