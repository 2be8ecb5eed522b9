#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace sardine::emulator {

// A Unix socket to each of some processes. Like NCCL, it has no deadline.
class Mesh {
 public:
  struct Swap {
    int peer = 0;
    std::span<const std::byte> out;
    std::span<std::byte> in;
  };

  // Waits for all the ranks that know the name. Throws a system_error, as if the rank is taken.
  Mesh(const std::string& name, int ranks, int rank);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh();

  // Does them all at once, unless `stop` is set first. If a peer is gone, it ends there and gives
  // that peer.
  std::optional<int> Run(std::vector<Swap> swaps, const std::atomic<bool>& stop);

 private:
  std::vector<int> sockets_;  // By rank. This rank's own listens.
};

}  // namespace sardine::emulator
