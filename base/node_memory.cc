#include "base/node_memory.h"

#include <algorithm>

#include "base/integers.h"
#include "base/status.h"

namespace sardine {
namespace {

// Writes to each page in a share of the block's huge pages. Threads that met in one would each
// clear a page for it.
void TouchShare(std::span<std::byte> block, int share, int shares) {
  constexpr int64_t kPage = 4 << 10;
  constexpr int64_t kHugePage = 2 << 20;
  const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(block.data()) % kHugePage);
  const int64_t huge_pages = CeilDiv(skew + std::ssize(block), kHugePage);
  const int64_t end =
      std::min(ShareStart(huge_pages, share + 1, shares) * kHugePage - skew, std::ssize(block));
  int64_t at = std::max<int64_t>(ShareStart(huge_pages, share, shares) * kHugePage - skew, 0);
  for (; at < end; at += kPage - (skew + at) % kPage) block[at] = std::byte{0};
}

}  // namespace

NodeMemory::Lease::Lease(NodeMemory& memory) : pool_(memory.pool_) {
  leases_.emplace_back(memory.common_);
  if (memory.arenas_.size() == 1) return;
  for (Arena& arena : memory.arenas_) leases_.emplace_back(arena);
}

absl::StatusOr<std::vector<std::span<std::byte>>> NodeMemory::Lease::AllocateInShares(
    int units, int64_t unit_bytes) {
  const std::span<const ThreadPool::Node> nodes = pool_.nodes();
  std::vector<std::span<std::byte>> blocks;
  for (size_t node = 0; node < nodes.size(); ++node) {
    const auto [first, size] = nodes[node].threads;
    const int64_t bytes = unit_bytes * (ShareStart(units, first + size, pool_.threads()) -
                                        ShareStart(units, first, pool_.threads()));
    Arena::Lease& lease = leases_[nodes.size() == 1 ? 0 : 1 + node];
    ASSIGN_OR_RETURN(std::byte * data, lease.Allocate<std::byte>(bytes));
    blocks.emplace_back(data, bytes);
  }
  if (nodes.size() == 1) return blocks;
  pool_.ParallelForOnNodes(pool_.threads(), [&](int owner, int /*thread*/) {
    for (size_t node = 0; node < nodes.size(); ++node) {
      const ThreadPool::Group threads = nodes[node].threads;
      if (threads.Has(owner)) TouchShare(blocks[node], owner - threads.first, threads.size);
    }
  });
  return blocks;
}

}  // namespace sardine
