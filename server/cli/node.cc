#include "server/cli/node.h"

#include <fstream>

#include "base/status.h"
#include "server/cli/rendezvous.h"

namespace sardine::cli {
namespace {

// Without the program's name.
std::vector<std::string> OwnArguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (std::string word; std::getline(file, word, '\0');) arguments.push_back(word);
  if (!arguments.empty()) arguments.erase(arguments.begin());
  return arguments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::Form(const Settings& settings, Device device,
                                                 const Log& log) {
  const GroupSettings& group = settings.group;
  std::unique_ptr<Node> node(
      new Node({group.Place(), group.RanksPerNode(), std::chrono::seconds(group.rank_timeout),
                std::chrono::seconds(settings.step_timeout)}));
  if (group.worker > 0) {
    node->link_.Connect(group.Place().rank() - group.worker, Descriptor(ChildProcess::kSocket));
    return node;
  }
  if (group.node > 0) {
    ASSIGN_OR_RETURN(Descriptor socket, ReachLeader(group, log));
    node->link_.Connect(0, std::move(socket));
  }
  absl::Status status = node->StartWorkers(group, device);
  node->OnLoss([](const absl::Status& /*why*/) {});
  if (status.ok() && group.node == 0 && group.nodes > 1) {
    status = AwaitNodes(group, node->link_, log);
  }
  if (status.ok()) return node;
  node->link_.Fail(status);
  return status;
}

// Each runs our own command again. We have fetched the model, so they find it in the hub's cache.
absl::Status Node::StartWorkers(const GroupSettings& group, Device device) {
  const std::scoped_lock lock(mutex_);
  for (int worker = 1; worker < group.RanksPerNode(); ++worker) {
    ASSIGN_OR_RETURN(
        workers_.emplace_back(),
        ChildProcess::Start(OwnArguments(), {WorkerVariable(worker, device), "HF_HUB_OFFLINE=1"}));
    link_.Connect(group.Place().rank() + worker, std::move(workers_.back()->socket()));
  }
  return absl::OkStatus();
}

void Node::OnLoss(std::function<void(const absl::Status&)> notice) {
  link_.OnFailure([this, notice = std::move(notice)](const absl::Status& why) {
    notice(why);
    EndWorkers();
  });
}

void Node::Stop() {
  link_.Stop();
  EndWorkers();
}

// They hold nothing that is worth waiting for.
void Node::EndWorkers() {
  const std::scoped_lock lock(mutex_);
  workers_.clear();
}

}  // namespace sardine::cli
