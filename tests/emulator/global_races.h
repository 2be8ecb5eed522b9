#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "tests/emulator/ordering.h"

namespace sardine::emulator {

// Finds two threads of one kernel that touch the same global memory with nothing to order them,
// where at least one writes. Nothing orders two blocks.
class GlobalRaces {
 public:
  enum class Kind { kRead, kWrite, kAtomic };

  struct Toucher {
    int64_t block = -1;  // Negative for nobody.
    Ordering::Touch touch;
  };

  void StartKernel() { cells_.clear(); }

  // Throws a Fault.
  void Note(uintptr_t address, size_t bytes, Kind kind, Toucher who, const Ordering& ordering);

 private:
  struct Cell {  // Two bytes, or one that is used by itself.
    Toucher writer;
    Toucher reader;
    bool atomic = false;
  };

  std::unordered_map<uintptr_t, Cell> cells_;
};

}  // namespace sardine::emulator
