#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "tests/emulator/global_races.h"
#include "tests/emulator/kernel.h"
#include "tests/emulator/ordering.h"
#include "tests/emulator/shared_memory.h"

namespace sardine::emulator {

// One of those that bar.sync and bar.arrive give a number of threads for.
struct NamedBarrier {
  uint32_t arrived = 0;  // A bit for each warp, as in `waiting`.
  uint32_t waiting = 0;
  uint32_t threads = 0;
  Ordering::Clock clock;
};

struct Mbarrier {
  uint64_t address = 0;
  int copy_agent = 0;
  Ordering::Touch initialized;
  int64_t arrivals = 0;  // That each phase needs.
  int64_t pending_arrivals = 0;
  int64_t pending_bytes = 0;
  uint32_t parity = 0;      // Of the current phase.
  bool end_is_seen = true;  // Of the phase before it.
  Ordering::Touch last_copy;
  Ordering::Clock current;
  Ordering::Clock ended;
};

// What the warps of the running block share.
struct Block {
  const Kernel* kernel = nullptr;
  std::span<const std::byte> parameters;
  std::span<Warp* const> warps;
  bool dependent = false;
  bool wrong_sums = false;
  int64_t index = 0;
  int lane_twist = 0;  // Lanes take turns at an atomic in the order of their numbers XOR this.
  int64_t loaded_bytes = 0;
  int spare_registers = 0;  // That warps have given up, for each of a warp's threads.
  Ordering ordering;
  SharedMemory shared{ordering};
  GlobalRaces races;
  std::array<NamedBarrier, 16> named_barriers;
  std::vector<Mbarrier> mbarriers;
};

}  // namespace sardine::emulator
