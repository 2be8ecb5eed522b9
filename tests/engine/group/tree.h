#pragma once

#include <sys/socket.h>

#include <array>
#include <memory>
#include <thread>
#include <vector>

#include "base/status.h"
#include "engine/group/socket_link.h"

namespace sardine::group {

inline std::array<Descriptor, 2> SocketPair() {
  std::array<int, 2> ends = {};
  SARDINE_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// All the ranks, in one process.
class Tree {
 public:
  Tree(int nodes, int per_node) {
    for (int rank = 0; rank < nodes * per_node; ++rank) {
      links_.push_back(std::make_unique<SocketLink>(
          LinkOptions{{rank % per_node, per_node, rank / per_node, nodes}, per_node}));
      if (rank == 0) continue;
      const int parent = rank % per_node == 0 ? 0 : rank - rank % per_node;
      auto [up, down] = SocketPair();
      links_[rank]->Connect(parent, std::move(up));
      links_[parent]->Connect(rank, std::move(down));
    }
  }

  SocketLink& operator[](int rank) { return *links_[rank]; }

  template <typename Work>
  void OnEveryRank(Work work) {
    std::vector<std::jthread> threads;
    threads.reserve(links_.size());
    for (const auto& link : links_)
      threads.emplace_back([&] { work(*link, link->place().rank()); });
  }

 private:
  std::vector<std::unique_ptr<SocketLink>> links_;
};

}  // namespace sardine::group
