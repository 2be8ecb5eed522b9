#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <map>

namespace sardine::rpc {

// Bounds the connections that gRPC is given. It closes them with no word to us, so at the limit we
// look which descriptors still stand for the same socket. For one thread.
class ConnectionCount {
 public:
  explicit ConnectionCount(int64_t limit) : limit_(limit) {}

  // Counts the connection, if there is room for it.
  bool Add(int fd) {
    sockets_.erase(fd);
    const auto now = std::chrono::steady_clock::now();
    if (std::ssize(sockets_) >= limit_ && now >= next_look_) {
      std::erase_if(sockets_, [](const auto& open) { return InodeOf(open.first) != open.second; });
      // A flood of connections gets no more than a tenth of a core for this.
      next_look_ = now + 10 * (std::chrono::steady_clock::now() - now);
    }
    if (std::ssize(sockets_) >= limit_) return false;
    sockets_[fd] = InodeOf(fd);
    return true;
  }

 private:
  static ino_t InodeOf(int fd) {
    struct stat status = {};
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
  }

  const int64_t limit_;
  std::map<int, ino_t> sockets_;
  std::chrono::steady_clock::time_point next_look_;
};

}  // namespace sardine::rpc
