#include <thread>

#include "base/status.h"
#include "base/topology.h"
#include "server/cli/commands.h"
#include "server/cli/host.h"
#include "server/cli/hosted_models.h"
#include "server/cli/signals.h"

namespace sardine::cli {
namespace {

// All that a rank other than 0 has. It is never destroyed, since that would wait for its step.
struct Rank {
  Rank(Settings own, const Log& log)
      : settings(std::move(own)),
        plans({.entries = settings.mask_cache_size}),
        models(settings, log, plans, cores) {}

  const Settings settings;
  kernels::plan::PlanCache plans;
  service::CoreSharing cores;
  HostedModels models;
  std::unique_ptr<SignalWatcher> signals;  // A worker has none.
};

// Where all nodes are told to stop at once, the leader must be able to finish its requests.
void OutlastDrain(Rank& rank) {
  rank.signals->AwaitStop();
  std::this_thread::sleep_for(
      std::chrono::seconds(rank.settings.drain_delay + rank.settings.drain_timeout + 1));
  rank.models.node()->link().Fail(absl::CancelledError("it was told to stop"));
}

absl::Status Follow(Rank& rank, const Environment& environment, const Log& log) {
  const Settings& settings = rank.settings;
  // A worker takes no signal, and so ends only with the process that started it.
  if (settings.group.worker == 0) rank.signals = std::make_unique<SignalWatcher>([] {});
  RETURN_IF_ERROR(
      rank.models.Load(environment, settings.threads.value_or(UsableCores("/", AllowedCores()))));
  if (rank.signals != nullptr) {
    rank.signals->Serving();
    std::thread([&rank] { OutlastDrain(rank); }).detach();
  }
  log.Info(Cat("ready as node ", settings.group.node));
  return rank.models.Follow();
}

}  // namespace

absl::Status RunFollower(const Invocation& invocation) {
  BlockSignals();
  const Settings& settings = invocation.settings;
  const bool worker = settings.group.worker > 0;
  const bool quiet = worker && settings.log_level != "error";
  const Log log(quiet ? "warning" : settings.log_level, settings.json_log);
  auto rank = std::make_unique<Rank>(settings, log);
  absl::Status status = Follow(*rank, invocation.environment, log);
  if (rank->models.node() != nullptr) rank->models.node()->Stop();
  std::ignore = rank.release();
  // What ends a worker reaches the operator through the leader.
  return worker ? absl::Status(status.code(), "") : Reported(status, log);
}

}  // namespace sardine::cli
