// A GPU for tests, on the CPU. The product's own .cu files, launches included, are compiled by the
// host compiler against the headers in include/, and each thread of a block runs as a fiber.
//
// It proves logic, and says nothing of speed or of the last bits of a real tensor core's sums.
// There is one device, and one host thread at a time may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

namespace sardine::emulator {

struct Settings {
  bool present = true;
  int capability = 8;
  int multiprocessors = 4;
  int64_t memory_bytes = int64_t{16} << 30;
  uint32_t seed = 0;  // Of the order of blocks, warps and lanes.
  // These take time. Races in shared memory are always found.
  bool find_global_races = false;
  bool count_bank_conflicts = false;
  bool list_synchronizations = false;

  // Planted faults.
  std::string dropped;            // One of Counters::synchronizations, which then does nothing.
  bool wrong_swizzle = false;     // ldmatrix's odd lanes read the neighbouring chunk.
  bool unguarded_copies = false;  // cp.async reads even where it is told not to.
  std::function<bool()> lost;     // Asked before each kernel.
};

struct Counters {
  int64_t launches = 0;  // Of kernels by the host, outside graphs.
  int64_t captures = 0;
  int64_t graph_launches = 0;
  int64_t allocations = 0;
  int64_t uploads = 0;
  int64_t device_copies = 0;
  int64_t downloaded_bytes = 0;
  int64_t async_bytes = 0;  // What cp.async has read.
  int64_t mmas = 0;
  int64_t bank_conflicts = 0;              // Passes over shared memory beyond the fewest possible.
  std::set<std::string> synchronizations;  // As "barrier at FILE:LINE" or "wait at FILE:LINE".
  std::set<const void*> kernels;           // That have been launched.
};

Settings& settings();
Counters& counters();

// Back to the default settings, with no counts and no fault.
void Reset();

// Ends the kernel or the call. As on a real device, every later call fails too, and
// cudaGetErrorString then says why.
struct Fault {
  std::string message;
};

}  // namespace sardine::emulator
