#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/child_process.h"
#include "engine/group/socket_link.h"
#include "server/cli/log.h"
#include "server/cli/settings.h"

namespace sardine::cli {

// This process's part in a group: its link to the other ranks, and, if it is the one that the
// operator started on its machine, the workers that it starts there.
class Node {
 public:
  // It waits for the other nodes for as long as they take. `device` is the one that the workers are
  // to use. The calling thread must outlive the result.
  static absl::StatusOr<std::unique_ptr<Node>> Form(const Settings& settings, Device device,
                                                    const Log& log);
  ~Node() { Stop(); }

  group::SocketLink& link() { return link_; }

  // When the group is lost, `notice` is called on another thread, and the workers are ended.
  void OnLoss(std::function<void(const absl::Status&)> notice);
  // Ends the group in good order. No worker is left when it returns.
  void Stop();

 private:
  explicit Node(const group::LinkOptions& options) : link_(options) {}

  absl::Status StartWorkers(const GroupSettings& group, Device device);
  void EndWorkers();

  std::mutex mutex_;  // Guards the workers.
  std::vector<std::unique_ptr<ChildProcess>> workers_;
  group::SocketLink link_;
};

}  // namespace sardine::cli
