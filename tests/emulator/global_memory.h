#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace sardine::emulator {

// A device address is this bit, which no process's address has on x86-64 or Arm, the number of an
// allocation, and an offset. So the host cannot dereference one.
inline constexpr uintptr_t kDeviceBit = uintptr_t{1} << 55;
inline constexpr int kOffsetBits = 38;

// Device memory and pinned host memory. Both start as bytes of 0xFF, which is NaN in every type.
class GlobalMemory {
 public:
  static GlobalMemory& Get();

  // Null if the device is full. Only the pages that are written take real memory.
  void* Allocate(size_t bytes);
  void* AllocatePinned(size_t bytes);
  // For a module's variables, which do not count as used.
  uintptr_t AllocateForever(size_t bytes);
  // False if it is not the start of an allocation of that kind.
  bool Free(void* pointer);
  bool FreePinned(void* address);

  int64_t used() const { return used_; }

  // The start and the size of the allocation that holds the address, or zeros.
  std::pair<uintptr_t, size_t> RangeOf(uintptr_t address) const;

  // These throw a Fault unless all the bytes are within one live allocation of their kind.
  std::byte* Find(uintptr_t address, size_t bytes) const;
  std::byte* FindPinned(const void* address, size_t bytes) const;

 private:
  struct Allocation {
    std::byte* data = nullptr;
    size_t bytes = 0;
  };

  GlobalMemory();
  Allocation MapPoison(size_t bytes) const;

  int poison_file_;
  std::vector<Allocation> allocations_;  // By number.
  size_t last_ = 0;
  int64_t used_ = 0;
  std::map<const void*, Allocation, std::greater<>> pinned_;
};

}  // namespace sardine::emulator
