#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"

namespace sardine {

// Packs blocks of host memory end to end, so that small ones share pages. A block comes zeroed and
// aligned to a cache line, on huge pages where the system has them, and takes no room until it is
// written. One thread at a time may use an arena and its leases.
class Arena {
 public:
  class Lease;

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

 private:
  class Mapping;

  std::weak_ptr<Mapping> last_;  // A mapping lasts as long as one of its blocks does.
};

// Owns blocks of an arena. When it is destroyed, each of their pages on which no other block lies
// goes back to the system.
class Arena::Lease {
 public:
  explicit Lease(Arena& arena) : arena_(arena) {}
  Lease(Lease&&) = default;
  ~Lease();

  template <typename T>
  absl::StatusOr<T*> Allocate(int64_t count) {
    const absl::StatusOr<void*> bytes = AllocateBytes(count * sizeof(T));
    if (!bytes.ok()) return bytes.status();
    return static_cast<T*>(*bytes);
  }

 private:
  struct Block {
    std::shared_ptr<Mapping> mapping;
    std::byte* data = nullptr;
  };

  absl::StatusOr<void*> AllocateBytes(size_t size);

  Arena& arena_;
  std::vector<Block> blocks_;
};

}  // namespace sardine
