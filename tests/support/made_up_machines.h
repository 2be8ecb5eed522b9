// Machines that the tests do not run on.
#pragma once

#include <vector>

#include "base/topology.h"

namespace sardine {

// Numbered as Linux does on x86: every core's first hardware thread, and then the second ones.
inline std::vector<Cpu> MadeUpCpus(int nodes, int caches_each, int cores_each, int smt) {
  const int cores = nodes * caches_each * cores_each;
  std::vector<Cpu> cpus;
  for (int id = 0; id < cores * smt; ++id) {
    const int core = id % cores;
    cpus.push_back({id, core / (caches_each * cores_each), core / cores_each * cores_each, core});
  }
  return cpus;
}

// Teams of up to `team_size` threads, on nodes of unequal size, that may run anywhere.
inline std::vector<Team> MadeUpTeams(int threads, int nodes, int team_size = 8) {
  std::vector<Team> teams;
  for (int thread = 0; thread < threads; ++thread) {
    const int node = 2 * (thread * (thread + threads) * nodes / (2 * threads * threads));
    if (teams.empty() || teams.back().node != node || teams.back().threads == team_size) {
      teams.push_back({.node = node});
    }
    ++teams.back().threads;
  }
  return teams;
}

}  // namespace sardine
