#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_format.h"
#include "kernels/base/status.h"
#include "server/cli/commands.h"
#include "server/cli/local_server.h"

namespace sardine {
namespace {

enum class Phase { kLoading, kServing, kStopping };

// Takes SIGTERM and SIGINT on a thread of their own. One that finds us serving moves on to
// kStopping, and any other ends the process.
std::shared_ptr<std::atomic<Phase>> WatchSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
  auto phase = std::make_shared<std::atomic<Phase>>(Phase::kLoading);
  std::thread([signals, phase] {
    for (int signal = 0; sigwait(&signals, &signal) == 0;) {
      if (phase->exchange(Phase::kStopping) != Phase::kServing) std::_Exit(128 + signal);
      phase->notify_all();
    }
  }).detach();
  return phase;
}

void LogModel(const Settings& settings, const Runtime& runtime, const Log& log) {
  const ModelFacts& facts = runtime.facts();
  log.Info(absl::StrFormat("model %s: %s, %.1fM parameters in %s, on %s%s",
                           Quote(settings.served_model_name), facts.config.family,
                           static_cast<double>(facts.parameters) / 1e6,
                           std::string(facts.WeightType()), facts.backend,
                           facts.threads > 0 ? Cat(" with ", facts.threads, " threads") : ""));
  log.Info(Cat("memory: ", facts.memory.ToString()));
  if (!settings.runtime.context && facts.memory.context < facts.LongestSequence()) {
    log.Warning(Cat("the KV cache holds less than the model's context of ", facts.LongestSequence(),
                    " tokens; see --kv-cache-tokens"));
  }
  for (const Rope& rope : facts.config.ropes) {
    if (rope.short_context == 0 || settings.runtime.context) continue;
    log.Warning(
        Cat("every sequence gets LongRoPE's long factors; for the short ones, which "
            "transformers uses on short sequences, set --max-model-len ",
            rope.short_context));
  }
  if (const ChatTemplate& chat = runtime.chat(); !chat.status().ok() && !chat.source().empty()) {
    log.Warning(Cat("chats will be refused: ", chat.status().message()));
  }
}

}  // namespace

absl::Status RunServe(const Invocation& invocation) {
  const Clock::time_point start = Clock::now();
  const auto phase = WatchSignals();
  const Settings& settings = invocation.settings;
  const Log log(settings.log_level);
  ASSIGN_OR_RETURN(auto listener, Listener::Bind(settings.host, settings.grpc_port));
  ASSIGN_OR_RETURN(auto http_listener, Listener::Bind(settings.host, settings.http_port));
  const std::string address = listener->address();
  const std::string http_address = http_listener->address();
  // Until they listen, two sockets can hold one port.
  if (address == http_address) return Invalid("gRPC and HTTP cannot both listen on ", address);
  ASSIGN_OR_RETURN(LocalServer server,
                   StartLocalServer(settings, invocation.environment, std::move(listener), log));
  RETURN_IF_ERROR(server.StartHttp(std::move(http_listener)));
  *phase = Phase::kServing;

  if (server.runtime == nullptr) {
    log.Info("no model: serving attention alone");
  } else {
    LogModel(settings, *server.runtime, log);
  }
  log.Info(absl::StrFormat("ready in %.2f s: HTTP on http://%s and gRPC on %s",
                           std::chrono::duration<double>(Clock::now() - start).count(),
                           http_address, address));

  phase->wait(Phase::kServing);
  log.Info(Cat("draining for up to ", settings.drain_timeout, " s; signal again to stop now"));
  if (!server.Drain(std::chrono::seconds(settings.drain_timeout))) {
    log.Warning("the drain timed out, and the requests that were left are cancelled");
    // Taking the engine down would wait for its step, which may be what is stuck.
    server.http.reset();
    server.grpc.reset();
    std::ignore = std::make_unique<LocalServer>(std::move(server)).release();
  }
  return absl::OkStatus();
}

}  // namespace sardine
