#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"

namespace sardine::net {

// A TCP port that we accept on ourselves. gRPC's own listener does not say why it could not bind,
// shares a busy port by default, and stops for good when the process runs out of descriptors.
class Listener {
 public:
  // Takes the port, so that a clash shows before a model is loaded. Connections are refused until
  // Start. Port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::string& host, int port);

  // Stops accepting, and leaves open connections alone.
  ~Listener();

  // As a client would write it, with the port that was picked.
  const std::string& address() const { return address_; }

  // Whether other machines may be able to reach it.
  bool exposed() const { return exposed_; }

  // `on_connection` runs on the listener's thread, and owns the non-blocking descriptor.
  absl::Status Start(std::function<void(int fd)> on_connection);

 private:
  explicit Listener(int fd) : fd_(fd) {}

  int fd_;
  std::string address_;
  bool exposed_ = true;
  std::jthread thread_;
};

// host:port, with an IPv6 address in brackets.
std::string JoinHostPort(const std::string& host, int port);

}  // namespace sardine::net
