#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/counted_heap.h"
#include "base/status.h"
#include "server/cli/commands.h"
#include "server/cli/host.h"
#include "server/cli/local_server.h"
#include "server/cli/signals.h"

namespace sardine::cli {
namespace {

// The usual soft limit, 1,024, is there for programs that use select.
void AllowAllDescriptors() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Each of malloc's further arenas takes 64 MiB of address space, used or not. Before any thread.
void SaveAddressSpace() {
  if (SpareAddressSpace()) mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe)
}

// Requests get half of what the models leave. The rest is for what cannot be refused, for the
// messages that gRPC is receiving, and for malloc's waste.
void LimitRequestMemory(int64_t spare_bytes, size_t models, const Log& log) {
  // A model's caches of schemas and masks count too, and must never leave requests with nothing.
  const int64_t least = std::max<int64_t>(1, models) * (256 << 20);
  spare_bytes = std::min(spare_bytes - HeapBytes(), SpareAddressSpace().value_or(spare_bytes));
  const int64_t bytes = std::max(spare_bytes / 2, least);
  LimitHeap(HeapBytes() + bytes);
  log.Info(Cat("requests may hold ", bytes >> 20, " MiB"));
}

absl::Status LoadAdminKeys(const Settings& settings, net::ApiKeys& keys) {
  if (settings.admin_key_file.empty()) return absl::OkStatus();
  return Annotate(keys.Load({.file = settings.admin_key_file}), "admin-key-file");
}

// Each of the three stays as it was if its files are at fault.
void Reload(const Settings& settings, net::ApiKeys& keys, net::ApiKeys& admin_keys, net::Tls& tls,
            const Log& log) {
  const auto report = [&](const absl::Status& status, const std::string& done) {
    status.ok() ? log.Info(done)
                : log.Error(Cat("not reloaded, and as before: ", status.message()));
  };
  if (!settings.keys.file.empty()) {
    const absl::Status status = keys.Load(settings.keys);
    report(status, Cat("reloaded the API keys: there are ", keys.size()));
  }
  if (!settings.admin_key_file.empty()) {
    const absl::Status status = LoadAdminKeys(settings, admin_keys);
    report(status, Cat("reloaded the admin keys: there are ", admin_keys.size()));
  }
  if (settings.has_tls()) report(tls.Load(settings.tls), "reloaded the certificates");
  if (settings.keys.file.empty() && settings.admin_key_file.empty() && !settings.has_tls()) {
    log.Info("nothing to reload: there is no --api-key-file and no --tls-cert");
  }
}

void WarnOfExposure(const Settings& settings, const Log& log) {
  const std::string exposed = Cat("listening on ", settings.host, ", beyond this machine, ");
  if (!settings.guarded()) {
    log.Warning(exposed + "with no API key: whoever can connect can use it; see --api-key-file");
  }
  if (!settings.has_tls() && (settings.guarded() || !settings.admin_key_file.empty())) {
    log.Warning(exposed + "with no TLS: keys and prompts cross the network as they are");
  }
}

// Listens on both ports, and says where.
absl::StatusOr<std::string> Listen(const Settings& settings, const net::Tls& tls, const Log& log,
                                   LocalServer& server) {
  ASSIGN_OR_RETURN(auto grpc, net::Listener::Bind(settings.host, settings.grpc_port));
  ASSIGN_OR_RETURN(auto http, net::Listener::Bind(settings.host, settings.http_port));
  if (grpc->exposed()) WarnOfExposure(settings, log);
  // Until they listen, two sockets can hold one port.
  if (grpc->address() == http->address()) {
    return Invalid("gRPC and HTTP cannot both listen on ", grpc->address());
  }
  std::string where = Cat("HTTP on ", settings.has_tls() ? "https" : "http", "://", http->address(),
                          " and gRPC on ", grpc->address());
  RETURN_IF_ERROR(
      server.Listen(std::move(grpc), std::move(http), settings.has_tls() ? &tls : nullptr));
  return where;
}

absl::Status Serve(const Invocation& invocation, const Log& log) {
  const engine::Clock::time_point start = engine::Clock::now();
  const Settings& settings = invocation.settings;
  net::ApiKeys keys;
  net::ApiKeys admin_keys;
  net::Tls tls;
  RETURN_IF_ERROR(keys.Load(settings.keys));
  RETURN_IF_ERROR(LoadAdminKeys(settings, admin_keys));
  if (settings.has_tls()) RETURN_IF_ERROR(tls.Load(settings.tls));
  SignalWatcher signals([&] { Reload(settings, keys, admin_keys, tls, log); });
  auto server = std::make_unique<LocalServer>(
      settings, keys, log, settings.admin_key_file.empty() ? nullptr : &admin_keys);
  ASSIGN_OR_RETURN(const std::string where, Listen(settings, tls, log, *server));
  const int64_t usable_bytes = UsableMemory("/");
  RETURN_IF_ERROR(server->Load(invocation.environment));
  signals.Serving();

  server->models().LogFacts();
  LimitRequestMemory(usable_bytes - server->models().HostBytes(), settings.models.size(), log);
  log.Info(absl::StrFormat("ready in %.2f s: %s",
                           std::chrono::duration<double>(engine::Clock::now() - start).count(),
                           where));

  signals.AwaitStop();
  if (settings.drain_delay > 0) {
    server->Withdraw();
    log.Info(Cat("no longer ready, and serving for ", settings.drain_delay, " s more"));
    std::this_thread::sleep_for(std::chrono::seconds(settings.drain_delay));
  }
  log.Info(Cat("draining for up to ", settings.drain_timeout, " s; signal again to stop now"));
  if (!server->Drain(std::chrono::seconds(settings.drain_timeout))) {
    log.Warning("the drain timed out, and the requests that were left are cancelled");
  }
  if (Node* node = server->models().node()) node->Stop();
  // Taking the engine down would wait for its step, which may be stuck though no request is left.
  std::ignore = server.release();
  return absl::OkStatus();
}

}  // namespace

absl::Status RunServe(const Invocation& invocation,
                      const std::vector<std::string>& unneeded_flags) {
  BlockSignals();
  AllowAllDescriptors();
  SaveAddressSpace();
  const Settings& settings = invocation.settings;
  if (settings.tls.certificate.empty() != settings.tls.key.empty() ||
      (!settings.tls.client_ca.empty() && !settings.has_tls())) {
    return Invalid("TLS needs both --tls-cert and --tls-key");
  }
  const Log log(settings.log_level, settings.json_log);
  if (!unneeded_flags.empty()) {
    log.Info(Cat("these flags are not needed here: ", absl::StrJoin(unneeded_flags, " ")));
  }
  return Reported(Serve(invocation, log), log);
}

}  // namespace sardine::cli
