// The log's lines about requests. They hold counts, times and codes. An error's message is left
// out, since it may quote a prompt.
#pragma once

#include "server/cli/log.h"
#include "server/metrics/model_metrics.h"
#include "server/service/server_state.h"

namespace sardine::cli {

// A model's metrics, which also log each request that completes.
class LoggedMetrics : public metrics::ModelMetrics {
 public:
  // `log` must outlive it.
  LoggedMetrics(std::string model, const Log& log) : model_(std::move(model)), log_(log) {}

  void OnComplete(std::string_view job, const std::string& request_id,
                  const service::GenerateSummary& summary) override;

 private:
  const std::string model_;
  const Log& log_;
};

void LogFailure(const service::Outcome& outcome, const Log& log);

}  // namespace sardine::cli
