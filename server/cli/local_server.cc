#include "server/cli/local_server.h"

#include <malloc.h>
#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_format.h"
#include "engine/model/hub/hub.h"
#include "kernels/base/status.h"
#include "server/cli/host.h"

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

}  // namespace

absl::StatusOr<LocalServer> StartLocalServer(const Settings& settings,
                                             const Environment& environment,
                                             std::unique_ptr<Listener> listener, const Log& log) {
  HubOptions hub = HubOptionsFromEnvironment(environment);
  hub.progress = ProgressPrinter();
  hub.notice = [&](const std::string& line) { log.Warning(line); };
  hub.check_before_weights = CheckModelSupported;
  ASSIGN_OR_RETURN(const std::filesystem::path folder, ResolveModel(settings.model, hub));

  RuntimeOptions options = settings.runtime;
  options.compute.threads = settings.threads.value_or(UsableCores("/", AllowedCores()));
  options.compute.host_bytes = UsableMemory("/");
  options.compute.open_gpu = OpenCuda;
  options.compute.on_fallback = [&](const absl::Status& why) {
    const std::string line = Cat("using the CPU: ", why.message());
    absl::IsNotFound(why) ? log.Info(line) : log.Warning(line);
  };
  options.build_id = BuildId();
  LocalServer server;
  ASSIGN_OR_RETURN(server.runtime, Runtime::Load(folder, options));
  malloc_trim(0);  // Gives back what parsing the tokenizer took.

  Runtime& runtime = *server.runtime;
  const auto log_request = [&log](RequestId id, const GenerateSummary& summary) {
    log.Info(
        absl::StrFormat("request %d: %d prompt tokens (%d cached), %d new, first after %.3f s, "
                        "done after %.3f s",
                        id, summary.prompt_tokens, summary.cached_tokens, summary.completion_tokens,
                        summary.first_token_seconds, summary.total_seconds));
  };
  const auto forward = [&log, step = runtime.forward()](const Batch& batch,
                                                        std::span<const Draw> draws) {
    Executor::Result result = step(batch, draws);
    if (!result.ok()) log.Error(Cat("a step failed: ", result.status().message()));
    return result;
  };
  server.service = std::make_unique<Service>(
      ServedModel{settings.served_model_name, runtime.facts(), runtime.tokenizer(), runtime.plans(),
                  runtime.engine_options(), forward},
      ServiceOptions{.max_queue = settings.max_queue,
                     .step_timeout = std::chrono::seconds(settings.step_timeout),
                     .on_complete = log_request});
  ASSIGN_OR_RETURN(server.grpc, GrpcServer::Start(*server.service, std::move(listener)));
  return server;
}

}  // namespace sardine
