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
#include "server/cli/request_log.h"
#include "server/service/attention_calls.h"

namespace sardine {
namespace {

// A bar on a terminal, and elsewhere a line for each tenth of a file.
class ProgressPrinter {
 public:
  explicit ProgressPrinter(const Log& log) : log_(log) {}

  void operator()(const DownloadProgress& progress) {
    constexpr int kWidth = 30;
    const bool complete = progress.done >= progress.total;
    const int64_t percent = complete ? 100 : 100 * progress.done / progress.total;
    const std::string line =
        absl::StrFormat("downloading %s: %3d%% of %.1f MB", Quote(progress.file), percent,
                        static_cast<double>(progress.total) / 1e6);
    if (!log_.json() && isatty(STDERR_FILENO) != 0) {
      const std::string bar(percent * kWidth / 100, '#');
      absl::FPrintF(stderr, "\r%s [%-*s]%s", line, kWidth, bar, complete ? "\n" : "");
    } else if (const std::string mark = Cat(progress.file, percent / 10); mark != last_mark_) {
      last_mark_ = mark;
      if (log_.json()) return log_.Info(line);
      absl::FPrintF(stderr, "%s\n", line);
    }
  }

 private:
  const Log& log_;
  std::string last_mark_;
};

}  // namespace

LocalServer::LocalServer(const Settings& settings, const ApiKeys& keys, const Log& log)
    : settings_(settings),
      log_(log),
      plans_(std::make_shared<PlanCache>(PlanCacheLimits{.entries = settings.mask_cache_size})),
      model_metrics_(std::make_shared<LoggedMetrics>(settings.served_model_name, log)),
      gate_(keys, [this](const Outcome& outcome) {
        server_metrics_.Count(outcome);
        if (outcome.failed) LogFailure(outcome, log_);
      }) {}

absl::Status LocalServer::Listen(std::unique_ptr<Listener> grpc, std::unique_ptr<Listener> http,
                                 const Tls* tls) {
  const int64_t connections = settings_.max_connections;
  const std::chrono::seconds idle(settings_.idle_timeout);
  const CallLimits grpc_limits = {.connections = connections, .idle_timeout = idle};
  const HttpLimits http_limits = {.connections = connections, .idle_timeout = idle};
  ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(gate_, std::move(grpc), grpc_limits, tls));
  api_ = std::make_unique<Api>(gate_, [this] { return Scrape(); });
  ASSIGN_OR_RETURN(http_, HttpServer::Start(*api_, std::move(http), http_limits, tls));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> LocalServer::ConnectInProcess() {
  ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(gate_, nullptr));
  return grpc_->InProcessChannel();
}

absl::Status LocalServer::Load(const Environment& environment) {
  const int threads = settings_.threads.value_or(UsableCores("/", AllowedCores()));
  if (!settings_.no_model) RETURN_IF_ERROR(LoadModel(environment, threads));
  ASSIGN_OR_RETURN(auto attention, MakeDispatcher({.device = settings_.runtime.compute.device,
                                                   .threads = threads,
                                                   .limits = kServedAttentionLimits,
                                                   .plans = plans_,
                                                   .open_gpu = OpenGpuAttention}));
  attention_ = std::make_unique<AttentionService>(std::move(attention), cores_);
  gate_.Open({service_.get(), attention_.get()});
  grpc_->ReportHealth();
  return absl::OkStatus();
}

absl::Status LocalServer::LoadModel(const Environment& environment, int threads) {
  HubOptions hub = HubOptionsFromEnvironment(environment);
  hub.progress = ProgressPrinter(log_);
  hub.notice = [&](const std::string& line) { log_.Warning(line); };
  hub.check_before_weights = CheckModelSupported;
  ASSIGN_OR_RETURN(const std::filesystem::path folder, ResolveModel(settings_.model, hub));

  RuntimeOptions options = settings_.runtime;
  options.compute.threads = threads;
  options.compute.host_bytes = UsableMemory("/");
  options.compute.open_gpu = OpenCuda;
  options.compute.on_fallback = [&](const absl::Status& why) {
    const std::string line = Cat("using the CPU: ", why.message());
    absl::IsNotFound(why) ? log_.Info(line) : log_.Warning(line);
  };
  options.build_id = BuildId();
  ASSIGN_OR_RETURN(runtime_, Runtime::Load(folder, options, *plans_));
  malloc_trim(0);  // Gives back what parsing the tokenizer took.

  service_ = std::make_unique<Service>(
      ServedModel{settings_.served_model_name, runtime_->facts(), runtime_->tokenizer(), *plans_,
                  runtime_->engine_options(), ObservedSteps(), &runtime_->chat()},
      ServiceOptions{.max_queue = settings_.max_queue,
                     .queue_timeout = std::chrono::seconds(settings_.queue_timeout),
                     .step_timeout = std::chrono::seconds(settings_.step_timeout),
                     .observer = model_metrics_});
  return absl::OkStatus();
}

Executor::Forward LocalServer::ObservedSteps() {
  const bool shares_cores = runtime_->device() == Device::kCpu;
  return [this, shares_cores, step = runtime_->forward()](const Batch& batch,
                                                          std::span<const Draw> draws) {
    if (shares_cores) cores_.BeginStep();
    const Clock::time_point start = Clock::now();
    Executor::Result result = step(batch, draws);
    model_metrics_->OnStep(batch, std::chrono::duration<double>(Clock::now() - start).count());
    if (shares_cores) cores_.EndStep();
    if (!result.ok()) log_.Error(Cat("a step failed: ", result.status().message()));
    return result;
  };
}

std::string LocalServer::Scrape() const {
  MetricsPage page;
  server_metrics_.Write(gate_, page);
  const Service* service = gate_.services().value_or(Services()).inference;
  if (service != nullptr) model_metrics_->Write(*service, page);
  return page.Text();
}

void LocalServer::Withdraw() {
  gate_.Withdraw();
  grpc_->ReportHealth();
}

bool LocalServer::Drain(Clock::duration timeout) {
  const auto left = [deadline = Clock::now() + timeout] { return deadline - Clock::now(); };
  if (service_ != nullptr) service_->StopAccepting();
  attention_->StopAccepting();
  Withdraw();
  http_->BeginDrain();
  bool drained = (service_ == nullptr || service_->Drain(left())) && attention_->Drain(left());
  // The last replies may still be on their way out.
  grpc_->Drain(left());
  drained = http_->Drain(left()) && drained;
  http_.reset();
  grpc_.reset();
  return drained;
}

}  // namespace sardine
