#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "kernels/group.h"

namespace sardine::group {

// Messages keep their order within one of these.
enum class Channel : uint8_t { kRows, kSteps, kChanges };

struct LinkOptions {
  kernels::GroupPlace place;
  int ranks_per_node = 1;
  std::chrono::milliseconds silence = std::chrono::seconds(30);  // After which a rank is lost.
  std::chrono::milliseconds longest_step = std::chrono::seconds(300);
};

// What another rank says, as one bounded line of ASCII.
std::string Printable(std::string text);

// A group's sockets form a tree. The first rank of each node has one to each other rank there, and
// one to rank 0, the leader. Messages are passed along it. Neighbours show each other that they are
// alive, and a failure spreads to all with its reason. Thread-safe.
class SocketLink final : public kernels::Link {
 public:
  explicit SocketLink(const LinkOptions& options);
  // It stops the group.
  ~SocketLink() override;

  // Takes a stream socket to a neighbour in the tree.
  void Connect(int rank, Descriptor socket);

  int ranks_per_node() const { return options_.ranks_per_node; }

  absl::Status Post(int rank, Channel channel, std::string_view message);
  absl::Status PostToOthers(Channel channel, std::string_view message);
  // A message that came before the link failed is still given.
  absl::StatusOr<std::string> Take(int rank, Channel channel);

  // While more steps have begun than ended, one must end within `longest_step`.
  void BeginStep();
  void EndStep();
  // From then on, waiting for a message about a change counts as a step. Before, ranks may be far
  // apart, as when one has to read its weights from a cold disk.
  void EndStartUp();

  // `notice` is called once, with status(), on a thread of the link's. It must not destroy the
  // link. Setting another waits for one that is running, and null takes it back.
  void OnFailure(std::function<void(const absl::Status&)> notice);
  // Ends the link as Fail does, but in good order, and with no notice.
  void Stop();
  // Whether the leader has done that.
  bool stopped() const;

  kernels::GroupPlace place() const override { return options_.place; }
  absl::Status Send(int rank, std::span<const std::byte> bytes) override;
  absl::Status Receive(int rank, std::span<std::byte> bytes) override;
  absl::Status status() const override;
  void Fail(const absl::Status& why) override;

 private:
  struct Header;
  struct Neighbour;

  std::string Describe(int rank) const;
  Neighbour* Towards(int rank);
  absl::Status Pass(const Header& header, std::string_view message);
  void Read(Neighbour& from);
  bool ReadFrame(Neighbour& from);
  void End(const std::string& why, bool stopped);
  void Watch();
  std::string TickLocked(std::chrono::milliseconds tick);
  void TellNeighbours();

  const LinkOptions options_;
  mutable std::mutex mutex_;  // Guards the members down to the next mutex.
  std::condition_variable arrived_;
  std::condition_variable ended_;
  std::map<int, std::unique_ptr<Neighbour>> neighbours_;
  std::map<std::pair<int, Channel>, std::deque<std::string>> inboxes_;
  absl::Status status_;
  bool stopped_ = false;
  bool told_ = false;  // Whether the neighbours have been sent the status.
  bool started_ = false;
  int steps_ = 0;
  std::chrono::milliseconds step_age_ = {};

  std::mutex notice_mutex_;
  std::function<void(const absl::Status&)> notice_;
  bool notice_due_ = false;
  std::thread watcher_;
};

}  // namespace sardine::group
