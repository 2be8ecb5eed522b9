#include "tests/emulator/nccl/mesh.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <system_error>
#include <thread>

namespace sardine::emulator {
namespace {

constexpr int kPollMilliseconds = 5;

template <typename Result>
Result Checked(Result result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

// Calls bind or connect with an abstract address, which leaves no file behind.
int At(const std::string& name, int rank, decltype(&connect) call, int socket) {
  sockaddr_un address = {AF_UNIX};
  (name + "-" + std::to_string(rank)).copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

// False if the peer is gone.
bool Advance(int socket, Mesh::Swap& swap) {
  if (!swap.in.empty()) {
    const ssize_t got = recv(socket, swap.in.data(), swap.in.size(), MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN)) return false;
    if (got > 0) swap.in = swap.in.subspan(got);
  }
  if (!swap.out.empty()) {
    const ssize_t put = send(socket, swap.out.data(), swap.out.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (put < 0 && errno != EAGAIN) return false;
    if (put > 0) swap.out = swap.out.subspan(put);
  }
  return true;
}

}  // namespace

Mesh::Mesh(const std::string& name, int ranks, int rank) : sockets_(ranks, -1) {
  for (int peer = 0; peer <= rank; ++peer) {
    sockets_[peer] = Checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  }
  Checked(At(name, rank, bind, sockets_[rank]));
  Checked(listen(sockets_[rank], ranks));
  for (int peer = 0; peer < rank; ++peer) {
    while (At(name, peer, connect, sockets_[peer]) != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(kPollMilliseconds));
    }
    Checked(send(sockets_[peer], &rank, sizeof(rank), MSG_NOSIGNAL));
  }
  for (int later = rank + 1; later < ranks; ++later) {
    const int socket = Checked(accept4(sockets_[rank], nullptr, nullptr, SOCK_CLOEXEC));
    int peer = -1;
    Checked(recv(socket, &peer, sizeof(peer), MSG_WAITALL));
    if (peer <= rank || peer >= ranks) throw std::system_error(EPROTO, std::generic_category());
    sockets_[peer] = socket;
  }
}

Mesh::~Mesh() {
  for (const int socket : sockets_) close(socket);
}

std::optional<int> Mesh::Run(std::vector<Swap> swaps, const std::atomic<bool>& stop) {
  while (!stop) {
    std::vector<pollfd> waits;
    for (Swap& swap : swaps) {
      if (!Advance(sockets_[swap.peer], swap)) return swap.peer;
      pollfd wait = {sockets_[swap.peer]};
      if (!swap.in.empty()) wait.events |= POLLIN;
      if (!swap.out.empty()) wait.events |= POLLOUT;
      if (wait.events != 0) waits.push_back(wait);
    }
    if (waits.empty()) break;
    poll(waits.data(), waits.size(), kPollMilliseconds);
  }
  return std::nullopt;
}

}  // namespace sardine::emulator
