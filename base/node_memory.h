#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/arena.h"
#include "base/thread_pool.h"

namespace sardine {

// Memory for weights on each of a pool's NUMA nodes. A page goes to the node of the thread that
// first writes it, which needs no privilege. A node's part of a matrix may be smaller than a huge
// page, so each node has an arena of its own.
class NodeMemory {
 public:
  class Lease;

  // Both must outlive it. With one node, all comes from `common`.
  NodeMemory(Arena& common, ThreadPool& pool)
      : common_(common), pool_(pool), arenas_(pool.nodes().size()) {}

 private:
  Arena& common_;
  ThreadPool& pool_;
  std::deque<Arena> arenas_;  // By node.
};

// Owns its blocks as an arena's lease does.
class NodeMemory::Lease {
 public:
  explicit Lease(NodeMemory& memory);

  // For what is small, and read by all.
  Arena::Lease& common() { return leases_.front(); }

  // A block on each node, for its threads' shares of so many units.
  absl::StatusOr<std::vector<std::span<std::byte>>> AllocateInShares(int units, int64_t unit_bytes);

 private:
  ThreadPool& pool_;
  std::vector<Arena::Lease> leases_;  // The common one, and then by node if there are several.
};

}  // namespace sardine
