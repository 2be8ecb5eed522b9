// Which processors the program may use, what they share, and where a pool's threads go.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace sardine {

// A logical processor. Processors that share something have the same number for it.
struct Cpu {
  int id = 0;
  int node = 0;   // The system's number for its NUMA node.
  int cache = 0;  // Its L3 cache.
  int core = 0;

  bool operator==(const Cpu&) const = default;
};

// Threads that run close together. The system moves them freely among their processors.
struct Team {
  int threads = 0;
  int node = 0;
  std::vector<int> cpus;  // Empty if they may run anywhere.

  bool operator==(const Team&) const = default;
};

// The calling thread's affinity mask. It is empty if the system does not say.
std::vector<int> AllowedCpus();
int AllowedCores();

// Sets that mask. If the system refuses, the thread runs where it did.
void RunOn(std::span<const int> cpus);

// From sysfs under `root`. What it does not say is taken to be one node and cache, with no SMT.
std::vector<Cpu> DescribeCpus(const std::filesystem::path& root, std::span<const int> ids);

// Spreads threads over the NUMA nodes, in proportion to their processors. Enough threads for every
// core are divided by L3 cache too. Fewer leave that to the system, which knows what else it runs.
// A node's teams are neighbours in the result.
std::vector<Team> PlaceThreads(std::span<const Cpu> cpus, int threads);

// Asks that the pages of `bytes` go to these nodes in turn, as they are first written. It does
// nothing, and says so, where that is forbidden or the process was given a memory policy.
bool Interleave(std::span<std::byte> bytes, std::span<const int> nodes);

}  // namespace sardine
