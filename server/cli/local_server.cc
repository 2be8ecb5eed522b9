#include "server/cli/local_server.h"

#include <malloc.h>
#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_format.h"
#include "engine/model/hub/hub.h"
#include "kernels/attention/dispatcher.h"
#include "kernels/base/status.h"
#include "kernels/cpu/thread_pool.h"
#include "server/cli/host.h"
#include "server/service/attention_calls.h"

namespace sardine {
namespace {

// A bar on a terminal, and elsewhere a line for each tenth of a file.
class ProgressPrinter {
 public:
  void operator()(const DownloadProgress& progress) {
    constexpr int kWidth = 30;
    const bool complete = progress.done >= progress.total;
    const int64_t percent = complete ? 100 : 100 * progress.done / progress.total;
    const std::string line =
        absl::StrFormat("downloading %s: %3d%% of %.1f MB", Quote(progress.file), percent,
                        static_cast<double>(progress.total) / 1e6);
    if (isatty(STDERR_FILENO) != 0) {
      const std::string bar(percent * kWidth / 100, '#');
      absl::FPrintF(stderr, "\r%s [%-*s]%s", line, kWidth, bar, complete ? "\n" : "");
    } else if (const std::string mark = Cat(progress.file, percent / 10); mark != last_mark_) {
      last_mark_ = mark;
      absl::FPrintF(stderr, "%s\n", line);
    }
  }

 private:
  std::string last_mark_;
};

absl::Status LoadModel(const Settings& settings, const Environment& environment, int threads,
                       const Log& log, LocalServer& server) {
  HubOptions hub = HubOptionsFromEnvironment(environment);
  hub.progress = ProgressPrinter();
  hub.notice = [&](const std::string& line) { log.Warning(line); };
  hub.check_before_weights = CheckModelSupported;
  ASSIGN_OR_RETURN(const std::filesystem::path folder, ResolveModel(settings.model, hub));

  RuntimeOptions options = settings.runtime;
  options.compute.threads = threads;
  options.compute.host_bytes = UsableMemory("/");
  options.compute.open_gpu = OpenCuda;
  options.compute.on_fallback = [&](const absl::Status& why) {
    const std::string line = Cat("using the CPU: ", why.message());
    absl::IsNotFound(why) ? log.Info(line) : log.Warning(line);
  };
  options.build_id = BuildId();
  ASSIGN_OR_RETURN(server.runtime, Runtime::Load(folder, options, *server.plans));
  malloc_trim(0);  // Gives back what parsing the tokenizer took.

  Runtime& runtime = *server.runtime;
  const auto log_request = [&log](RequestId id, const GenerateSummary& summary) {
    log.Info(
        absl::StrFormat("request %d: %d prompt tokens (%d cached), %d new, first after %.3f s, "
                        "done after %.3f s",
                        id, summary.prompt_tokens, summary.cached_tokens, summary.completion_tokens,
                        summary.first_token_seconds, summary.total_seconds));
  };
  CoreSharing* cores = runtime.device() == Device::kCpu ? server.cores.get() : nullptr;
  const auto forward = [&log, cores, step = runtime.forward()](const Batch& batch,
                                                               std::span<const Draw> draws) {
    if (cores != nullptr) cores->BeginStep();
    Executor::Result result = step(batch, draws);
    if (cores != nullptr) cores->EndStep();
    if (!result.ok()) log.Error(Cat("a step failed: ", result.status().message()));
    return result;
  };
  server.service = std::make_unique<Service>(
      ServedModel{settings.served_model_name, runtime.facts(), runtime.tokenizer(), *server.plans,
                  runtime.engine_options(), forward, &runtime.chat()},
      ServiceOptions{.max_queue = settings.max_queue,
                     .step_timeout = std::chrono::seconds(settings.step_timeout),
                     .on_complete = log_request});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LocalServer> StartLocalServer(const Settings& settings,
                                             const Environment& environment,
                                             std::unique_ptr<Listener> listener, const Log& log) {
  const int threads = settings.threads.value_or(UsableCores("/", AllowedCores()));
  LocalServer server = {
      std::make_shared<PlanCache>(PlanCacheLimits{.entries = settings.mask_cache_size})};
  if (!settings.no_model) RETURN_IF_ERROR(LoadModel(settings, environment, threads, log, server));
  ASSIGN_OR_RETURN(auto attention, MakeDispatcher({.device = settings.runtime.compute.device,
                                                   .threads = threads,
                                                   .limits = kServedAttentionLimits,
                                                   .plans = server.plans,
                                                   .open_gpu = OpenGpuAttention}));
  server.attention = std::make_unique<AttentionService>(std::move(attention), *server.cores);
  ASSIGN_OR_RETURN(server.grpc, GrpcServer::Start({server.service.get(), *server.attention},
                                                  std::move(listener)));
  return server;
}

absl::Status LocalServer::StartHttp(std::unique_ptr<Listener> listener) {
  api = std::make_unique<Api>(service.get());
  ASSIGN_OR_RETURN(
      http, HttpServer::Start(std::bind_front(&Api::Handle, api.get()), std::move(listener)));
  return absl::OkStatus();
}

bool LocalServer::Drain(Clock::duration timeout) {
  if (http == nullptr) return grpc->Drain(timeout);
  const Clock::time_point deadline = Clock::now() + timeout;
  if (service != nullptr) service->StopAccepting();
  api->StopAccepting();
  http->BeginDrain();
  // This waits for all of the service's work, and so leaves HTTP only its last replies to send.
  const bool drained = grpc->Drain(timeout);
  return http->Drain(deadline - Clock::now()) && drained;
}

}  // namespace sardine
