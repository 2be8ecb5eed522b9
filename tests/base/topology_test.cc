#include "base/topology.h"

#include <gmock/gmock.h>

#include <fstream>
#include <numeric>
#include <set>

#include "base/arena.h"
#include "base/status.h"
#include "tests/support/made_up_machines.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

using ::testing::ElementsAre;

TEST(Topology, ReadsSysfsAndAssumesOneNodeWhereItIsSilent) {
  const TempDir root;
  const auto write = [&](const std::string& name, const std::string& text) {
    const std::filesystem::path file = root.path() / "sys/devices/system/cpu" / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  };
  write("cpu70/node12/cpulist", "");
  write("cpu70/nodes", "");
  write("cpu70/cache/index3/shared_cpu_list", "4-7,68-71\n");
  write("cpu70/topology/thread_siblings_list", "6,70\n");
  write("cpu3/topology/thread_siblings_list", "\n");
  EXPECT_THAT(DescribeCpus(root.path(), std::vector{3, 9, 70}),
              ElementsAre(Cpu{3, 0, -1, 3}, Cpu{9, 0, -1, 9}, Cpu{70, 12, 4, 6}));
  EXPECT_EQ(DescribeCpus("/", AllowedCpus()).size(), AllowedCores());
}

std::vector<int> SizesOf(const std::vector<Team>& teams) {
  std::vector<int> sizes;
  sizes.reserve(teams.size());
  for (const Team& team : teams) sizes.push_back(team.threads);
  return sizes;
}

TEST(Topology, BindsToCachesOnlyWhenItHasEveryCoreAndNotAtAllWhereNothingIsGained) {
  const std::vector<Cpu> server = MadeUpCpus(2, 4, 8, 2);
  EXPECT_EQ(SizesOf(PlaceThreads(server, 128)), std::vector(8, 16));
  EXPECT_EQ(SizesOf(PlaceThreads(server, 64)), std::vector(8, 8));
  EXPECT_THAT(SizesOf(PlaceThreads(server, 63)), ElementsAre(32, 31));
  EXPECT_THAT(PlaceThreads(server, 3), ElementsAre(Team{3}));
  EXPECT_THAT(PlaceThreads(MadeUpCpus(1, 4, 8, 2), 16), ElementsAre(Team{16}));
  EXPECT_THAT(PlaceThreads(MadeUpCpus(1, 1, 16, 2), 32), ElementsAre(Team{32}));
  EXPECT_THAT(PlaceThreads(MadeUpCpus(1, 16, 1, 1), 16), ElementsAre(Team{16}));
  EXPECT_THAT(PlaceThreads({}, 5), ElementsAre(Team{5}));

  // A cpuset with two whole cores of one node, and half of four cores of the other.
  const std::vector<Cpu> some = {server[0],  server[64], server[1],  server[65],
                                 server[32], server[33], server[34], server[35]};
  EXPECT_THAT(PlaceThreads(some, 6),
              ElementsAre(Team{2, 0, {0, 64, 1, 65}}, Team{4, 1, {32, 33, 34, 35}}));
  EXPECT_THAT(SizesOf(PlaceThreads(some, 8)), ElementsAre(4, 4));
}

TEST(Topology, PlacesAnyNumberOfThreadsEvenlyAndWithinOneNodeEach) {
  for (const std::vector<Cpu>& cpus : {MadeUpCpus(2, 1, 28, 2), MadeUpCpus(8, 2, 8, 2),
                                       MadeUpCpus(3, 1, 43, 1), MadeUpCpus(1, 12, 8, 1)}) {
    for (int threads = 1; threads <= 256; ++threads) {
      SCOPED_TRACE(Cat(threads, " threads on ", cpus.size()));
      const std::vector<Team> teams = PlaceThreads(cpus, threads);
      const std::vector<int> sizes = SizesOf(teams);
      ASSERT_EQ(std::accumulate(sizes.begin(), sizes.end(), 0), threads);
      ASSERT_LE(std::ranges::max(sizes) - std::ranges::min(sizes), 1);
      ASSERT_TRUE(std::ranges::is_sorted(teams, {}, &Team::node));
      std::set<int> used;
      for (const Team& team : teams) {
        for (const int cpu : team.cpus) {
          ASSERT_EQ(cpus[cpu].node, team.node);
          ASSERT_TRUE(used.insert(cpu).second);
        }
      }
      ASSERT_EQ(used.size(), teams.size() == 1 ? 0 : cpus.size());
    }
  }
}

// A container may forbid it, and then nothing must change.
TEST(Topology, InterleavesExactlyWhenItSaysSo) {
  const auto interleaved_mappings = [] {
    std::ifstream maps("/proc/self/numa_maps");
    int count = 0;
    for (std::string word; maps >> word;) count += word.starts_with("interleave") ? 1 : 0;
    return count;
  };
  Arena arena;
  Arena::Lease memory(arena);
  const std::span bytes(memory.Allocate<std::byte>(300'000).value() + 1, 299'999);
  const int before = interleaved_mappings();
  const bool done = Interleave(bytes, std::vector{DescribeCpus("/", AllowedCpus())[0].node});
  EXPECT_EQ(interleaved_mappings() - before, done ? 1 : 0);
}

}  // namespace
}  // namespace sardine
