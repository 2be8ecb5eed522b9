#include "server/cli/local_server.h"

#include <malloc.h>

#include "base/status.h"
#include "base/thread_pool.h"
#include "kernels/attention/dispatcher.h"
#include "server/api/routes/routes.h"
#include "server/cli/host.h"
#include "server/cli/request_log.h"
#include "server/service/attention_calls.h"

namespace sardine::cli {

LocalServer::LocalServer(const Settings& settings, const net::ApiKeys& keys, const Log& log,
                         const net::ApiKeys* admin_keys)
    : settings_(settings),
      log_(log),
      plans_(std::make_shared<kernels::plan::PlanCache>(
          kernels::plan::PlanCacheLimits{.entries = settings.mask_cache_size})),
      models_(settings, log, *plans_, cores_),
      state_{.auth = service::Authenticator(keys, admin_keys),
             .on_outcome =
                 [this](const service::Outcome& outcome) {
                   server_metrics_.Count(outcome);
                   if (outcome.failed) LogFailure(outcome, log_);
                 }},
      router_(api::AllRoutes(), state_, [this] { return Scrape(); }) {
  if (admin_keys == nullptr) return;
  admin_ =
      std::make_unique<service::Admin>(state_.models, [&log](bool ok, const std::string& line) {
        malloc_trim(0);  // Gives back what reading the files took.
        ok ? log.Info(line) : log.Warning(line);
      });
  state_.admin = admin_.get();
}

absl::Status LocalServer::Listen(std::unique_ptr<net::Listener> grpc,
                                 std::unique_ptr<net::Listener> http, const net::Tls* tls) {
  const int64_t connections = settings_.max_connections;
  const std::chrono::seconds idle(settings_.idle_timeout);
  const rpc::CallLimits grpc_limits = {.connections = connections, .idle_timeout = idle};
  const http::HttpLimits http_limits = {.connections = connections, .idle_timeout = idle};
  net::SitePolicy sites = settings_.sites;
  sites.DescribeServer(settings_.host, /*loopback=*/!http->exposed(), settings_.guarded());
  router_.SetSitePolicy(std::move(sites));
  ASSIGN_OR_RETURN(grpc_, rpc::GrpcServer::Start(state_, std::move(grpc), grpc_limits, tls));
  ASSIGN_OR_RETURN(http_, http::HttpServer::Start(router_, std::move(http), http_limits, tls));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> LocalServer::ConnectInProcess() {
  ASSIGN_OR_RETURN(grpc_, rpc::GrpcServer::Start(state_, nullptr));
  return grpc_->InProcessChannel();
}

absl::Status LocalServer::Load(const Environment& environment) {
  const int threads = settings_.threads.value_or(UsableCores("/", AllowedCores()));
  RETURN_IF_ERROR(models_.Load(environment, threads));
  ASSIGN_OR_RETURN(auto attention, kernels::attention::MakeDispatcher(
                                       {.device = settings_.runtime.compute.device,
                                        .threads = threads,
                                        .limits = service::kServedAttentionLimits,
                                        .plans = plans_,
                                        .open_gpu = kernels::gpu::OpenGpuAttention}));
  attention_ = std::make_unique<service::AttentionService>(std::move(attention), cores_);
  state_.models.Open(models_.services(), attention_.get());
  if (grpc_ != nullptr) grpc_->ReportHealth();
  return absl::OkStatus();
}

std::string LocalServer::Scrape() const {
  metrics::MetricsPage page;
  server_metrics_.Write(state_, page);
  if (state_.models.Loaded().ok()) models_.WriteMetrics(page);
  return page.Text();
}

void LocalServer::Withdraw() {
  state_.health.Withdraw();
  grpc_->ReportHealth();
}

bool LocalServer::Drain(engine::Clock::duration timeout) {
  const auto left = [deadline = engine::Clock::now() + timeout] {
    return deadline - engine::Clock::now();
  };
  if (admin_ != nullptr) admin_->StopAccepting();
  for (service::Service* service : models_.services()) service->StopAccepting();
  attention_->StopAccepting();
  Withdraw();
  http_->BeginDrain();
  grpc_->BeginDrain();
  bool drained = attention_->Drain(left());
  for (service::Service* service : models_.services()) drained = drained && service->Drain(left());
  // The last replies may still be on their way out.
  grpc_->Drain(left());
  drained = http_->Drain(left()) && drained;
  http_.reset();
  grpc_.reset();
  return drained;
}

}  // namespace sardine::cli
