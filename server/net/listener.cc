#include "server/net/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>

#include "base/file.h"
#include "base/status.h"

namespace sardine::net {
namespace {

absl::Status CannotListen(const std::string& address, const std::string& cause) {
  return absl::UnavailableError(Cat("cannot listen on ", address, ": ", cause));
}

void SetOption(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof(value));
}

int BoundPort(int fd) {
  sockaddr_in6 address = {};  // Both families keep the port in the same place.
  socklen_t size = sizeof(address);
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

bool IsLoopback(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> 24 ==
           IN_LOOPBACKNET;
  }
  const in6_addr& six = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&six) ||
         (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == IN_LOOPBACKNET);
}

}  // namespace

std::string JoinHostPort(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? Cat(host, ":", port) : Cat("[", host, "]:", port);
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const std::string& host, int port) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), Cat(port).c_str(), &hints, &found); error != 0) {
    return CannotListen(Cat("host ", Quote(host)), gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> all(found, freeaddrinfo);
  // For a name with both kinds of address, such as localhost, every client tries IPv4.
  for (addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET && found->ai_family != AF_INET) found = entry;
  }
  const int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return CannotListen(JoinHostPort(host, port), ErrnoText(errno));
  std::unique_ptr<Listener> listener(new Listener(fd));
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (found->ai_family == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(fd, found->ai_addr, found->ai_addrlen) != 0) {
    return CannotListen(JoinHostPort(host, port), ErrnoText(errno));
  }
  listener->address_ = JoinHostPort(host, BoundPort(fd));
  listener->exposed_ = !IsLoopback(*found->ai_addr);
  return listener;
}

Listener::~Listener() {
  thread_.request_stop();
  shutdown(fd_, SHUT_RDWR);  // Ends an accept that is waiting.
  if (thread_.joinable()) thread_.join();
  close(fd_);
}

absl::Status Listener::Start(std::function<void(int fd)> on_connection) {
  if (listen(fd_, SOMAXCONN) != 0) return CannotListen(address_, ErrnoText(errno));
  thread_ = std::jthread([this, serve = std::move(on_connection)](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const int fd = accept4(fd_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (fd >= 0) {
        SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        serve(fd);
      } else if (errno != EINTR && errno != ECONNABORTED && !stop.stop_requested()) {
        // Out of descriptors or memory. The connection waits in the backlog until some are free.
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      }
    }
  });
  return absl::OkStatus();
}

}  // namespace sardine::net
