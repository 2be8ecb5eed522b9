#include "base/arena.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <random>
#include <set>
#include <span>

namespace sardine {
namespace {

struct FilledBlock {
  Arena::Lease lease;
  std::span<uint8_t> bytes;
  uint8_t fill = 0;
};

// Neighbours of all sizes come and go in a random order. The first stays, and keeps the mapping.
TEST(Arena, FreesEveryPageThatNoBlockLiesOnAndNoOther) {
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  std::mt19937 random(1);
  Arena arena;
  std::list<FilledBlock> blocks;
  const auto free_one = [&] {
    blocks.erase(std::next(blocks.begin(), 1 + random() % (blocks.size() - 1)));
  };
  for (int i = 0; i < 200; ++i) {
    FilledBlock& block = blocks.emplace_back(FilledBlock{Arena::Lease(arena)});
    const size_t size = 1 + random() % (i % 3 == 0 ? 12000 : 300);
    block.bytes = {block.lease.Allocate<uint8_t>(size).value(), size};
    ASSERT_EQ(std::ranges::count(block.bytes, 0), size);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block.bytes.data()) % 64, 0);
    std::ranges::fill(block.bytes, block.fill = 1 + i);
    if (i > 0 && random() % 3 == 0) free_one();
  }
  uint8_t* const start = blocks.front().bytes.data();
  std::vector<uint8_t> resident((1 << 20) / page);
  for (; blocks.size() > 1; free_one()) {
    std::set<size_t> in_use;
    for (const FilledBlock& block : blocks) {
      ASSERT_EQ(std::ranges::count(block.bytes, block.fill), block.bytes.size());
      const size_t last = (&block.bytes.back() - start) / page;
      for (size_t i = (block.bytes.data() - start) / page; i <= last; ++i) in_use.insert(i);
    }
    ASSERT_EQ(mincore(start, resident.size() * page, resident.data()), 0);
    for (size_t i = 0; i < resident.size(); ++i) EXPECT_EQ(resident[i] % 2, in_use.count(i)) << i;
  }
  blocks.clear();
  EXPECT_EQ(mincore(start, page, resident.data()), -1) << "the mapping is still there";
}

TEST(Arena, SmallBlocksSharePages) {
  Arena arena;
  Arena::Lease first(arena);
  Arena::Lease second(arena);
  const char* before = first.Allocate<char>(100).value();
  EXPECT_EQ(second.Allocate<char>(100).value() - before, 192);
}

}  // namespace
}  // namespace sardine
