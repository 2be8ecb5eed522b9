#include "server/cli/local_server.h"

#include "kernels/attention/dispatcher.h"
#include "kernels/base/status.h"
#include "kernels/cpu/thread_pool.h"
#include "server/cli/host.h"
#include "server/cli/request_log.h"
#include "server/service/attention_calls.h"

namespace sardine {

LocalServer::LocalServer(const Settings& settings, const ApiKeys& keys, const Log& log)
    : settings_(settings),
      log_(log),
      plans_(std::make_shared<PlanCache>(PlanCacheLimits{.entries = settings.mask_cache_size})),
      models_(settings, log, *plans_, cores_),
      gate_(keys,
            [this](const Outcome& outcome) {
              server_metrics_.Count(outcome);
              if (outcome.failed) LogFailure(outcome, log_);
            }),
      api_(gate_, [this] { return Scrape(); }) {}

absl::Status LocalServer::Listen(std::unique_ptr<Listener> grpc, std::unique_ptr<Listener> http,
                                 const Tls* tls) {
  const int64_t connections = settings_.max_connections;
  const std::chrono::seconds idle(settings_.idle_timeout);
  const CallLimits grpc_limits = {.connections = connections, .idle_timeout = idle};
  const HttpLimits http_limits = {.connections = connections, .idle_timeout = idle};
  SitePolicy sites = settings_.sites;
  sites.DescribeServer(settings_.host, /*loopback=*/!http->exposed(), settings_.guarded());
  api_.SetSitePolicy(std::move(sites));
  ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(gate_, std::move(grpc), grpc_limits, tls));
  ASSIGN_OR_RETURN(http_, HttpServer::Start(api_, std::move(http), http_limits, tls));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> LocalServer::ConnectInProcess() {
  ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(gate_, nullptr));
  return grpc_->InProcessChannel();
}

absl::Status LocalServer::Load(const Environment& environment) {
  const int threads = settings_.threads.value_or(UsableCores("/", AllowedCores()));
  RETURN_IF_ERROR(models_.Load(environment, threads));
  ASSIGN_OR_RETURN(auto attention, MakeDispatcher({.device = settings_.runtime.compute.device,
                                                   .threads = threads,
                                                   .limits = kServedAttentionLimits,
                                                   .plans = plans_,
                                                   .open_gpu = OpenGpuAttention}));
  attention_ = std::make_unique<AttentionService>(std::move(attention), cores_);
  gate_.Open({models_.services(), attention_.get()});
  if (grpc_ != nullptr) grpc_->ReportHealth();
  return absl::OkStatus();
}

std::string LocalServer::Scrape() const {
  MetricsPage page;
  server_metrics_.Write(gate_, page);
  if (gate_.services().ok()) models_.WriteMetrics(page);
  return page.Text();
}

void LocalServer::Withdraw() {
  gate_.Withdraw();
  grpc_->ReportHealth();
}

bool LocalServer::Drain(Clock::duration timeout) {
  const auto left = [deadline = Clock::now() + timeout] { return deadline - Clock::now(); };
  for (Service* service : models_.services()) service->StopAccepting();
  attention_->StopAccepting();
  Withdraw();
  http_->BeginDrain();
  grpc_->BeginDrain();
  bool drained = attention_->Drain(left());
  for (Service* service : models_.services()) drained = drained && service->Drain(left());
  // The last replies may still be on their way out.
  grpc_->Drain(left());
  drained = http_->Drain(left()) && drained;
  http_.reset();
  grpc_.reset();
  return drained;
}

}  // namespace sardine
