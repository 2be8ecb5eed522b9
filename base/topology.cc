#include "base/topology.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/integers.h"
#include "base/status.h"

namespace sardine {
namespace {

// A thread that is held to fewer processors could not get out of another's way. Some hypervisors
// show a cache for each processor.
constexpr size_t kFewestCpusInTeam = 4;

// The first processor of a list such as "4-7,68-71" names what they share.
int FirstListed(const std::filesystem::path& file, int otherwise) {
  int first = 0;
  return std::ifstream(file) >> first ? first : otherwise;
}

int NodeOf(const std::filesystem::path& cpu) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(cpu, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (int node = 0; name.starts_with("node") && absl::SimpleAtoi(name.substr(4), &node)) {
      return node;
    }
  }
  return 0;
}

int64_t CoresAmong(std::span<const Cpu> cpus) {
  std::set<int> cores;
  for (const Cpu& cpu : cpus) cores.insert(cpu.core);
  return std::ssize(cores);
}

using CpuGroups = std::map<std::pair<int, int>, std::vector<Cpu>>;

CpuGroups GroupCpus(std::span<const Cpu> cpus, bool by_cache) {
  CpuGroups groups;
  for (const Cpu& cpu : cpus) groups[{cpu.node, by_cache ? cpu.cache : 0}].push_back(cpu);
  return groups;
}

}  // namespace

std::vector<int> AllowedCpus() {
  std::vector<int> cpus;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

int AllowedCores() {
  const size_t cpus = AllowedCpus().size();
  return static_cast<int>(cpus > 0 ? cpus : std::thread::hardware_concurrency());
}

void RunOn(std::span<const int> cpus) {
  if (cpus.empty()) return;
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof(mask), &mask);
}

std::vector<Cpu> DescribeCpus(const std::filesystem::path& root, std::span<const int> ids) {
  std::vector<Cpu> cpus;
  for (const int id : ids) {
    const std::filesystem::path folder = root / Cat("sys/devices/system/cpu/cpu", id);
    cpus.push_back({.id = id,
                    .node = NodeOf(folder),
                    .cache = FirstListed(folder / "cache/index3/shared_cpu_list", -1),
                    .core = FirstListed(folder / "topology/thread_siblings_list", id)});
  }
  return cpus;
}

std::vector<Team> PlaceThreads(std::span<const Cpu> cpus, int threads) {
  const int64_t cores = CoresAmong(cpus);
  CpuGroups groups = GroupCpus(cpus, /*by_cache=*/threads >= cores);
  const auto small = [](const auto& group) { return group.second.size() < kFewestCpusInTeam; };
  if (std::ranges::any_of(groups, small)) groups = GroupCpus(cpus, /*by_cache=*/false);
  if (groups.size() < 2 || threads < 2 * std::ssize(groups)) return {{.threads = threads}};

  // No core gets a second thread before all have one.
  const bool by_cores = threads <= cores;
  const auto size_of = [&](std::span<const Cpu> some) {
    return by_cores ? CoresAmong(some) : std::ssize(some);
  };
  int64_t total = 0;
  for (const auto& [key, members] : groups) total += size_of(members);
  std::vector<Team> teams;
  int64_t passed = 0;
  int placed = 0;
  for (const auto& [key, members] : groups) {
    passed += size_of(members);
    const auto until = static_cast<int>(CeilDiv(threads * passed, total));
    Team team = {.threads = until - std::exchange(placed, until), .node = key.first};
    for (const Cpu& cpu : members) team.cpus.push_back(cpu.id);
    if (team.threads > 0) teams.push_back(std::move(team));
  }
  return teams;
}

bool Interleave(std::span<std::byte> bytes, std::span<const int> nodes) {
  int policy = MPOL_DEFAULT;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0) return false;
  if (policy != MPOL_DEFAULT || nodes.empty()) return false;
  std::vector<uint64_t> mask(std::ranges::max(nodes) / 64 + 1);
  for (const int node : nodes) mask[node / 64] |= uint64_t{1} << node % 64;
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t begin = RoundUp(address, page);
  const uintptr_t end = (address + bytes.size()) / page * page;
  // The kernel reads one bit fewer than it is told.
  return begin < end && syscall(SYS_mbind, begin, end - begin, MPOL_INTERLEAVE, mask.data(),
                                64 * mask.size() + 1, 0) == 0;
}

}  // namespace sardine
