#pragma once

#include <prometheus/histogram.h>

#include <atomic>
#include <string>

#include "server/metrics/key_metrics.h"
#include "server/metrics/page.h"
#include "server/service/observer.h"
#include "server/service/service.h"

namespace sardine::metrics {

// One model's series. Those that vLLM has too carry its names, which routers and dashboards look
// for. Thread-safe.
class ModelMetrics : public service::ServiceObserver {
 public:
  ModelMetrics();

  void OnArrive(const std::string& key) override { keys_.OnArrive(key); }
  void OnWaitOver(const std::string& key, double seconds, bool queued) override;
  void OnWork(const std::string& key, int64_t prompt_tokens, int64_t new_tokens) override {
    keys_.OnWork(key, prompt_tokens, new_tokens);
  }
  void OnEnd(const std::string& key, service::Ending ending) override { keys_.OnEnd(key, ending); }
  void OnPrompt(int64_t tokens, std::optional<double> first_token_seconds) override;
  void OnToken(std::optional<double> gap_seconds) override;
  void OnChoiceEnd(engine::FinishReason finish, int32_t tokens, double seconds) override;
  void OnComplete(std::string_view job, const std::string& request_id,
                  const service::GenerateSummary& summary) override;
  void OnStep(const kernels::Batch& batch, double seconds);

  // `service` is the one that this observes.
  void Write(const service::Service& service, MetricsPage& page) const;

 private:
  void WriteHistograms(const MetricsPage::Labels& labels, MetricsPage& page) const;

  KeyMetrics keys_;
  std::atomic<int64_t> prompt_tokens_ = 0;
  std::atomic<int64_t> generated_tokens_ = 0;
  std::atomic<int64_t> stopped_ = 0;  // Choices, as is the next.
  std::atomic<int64_t> cut_off_ = 0;
  prometheus::Histogram first_token_, token_gap_, per_token_;
  prometheus::Histogram total_, queue_, prefill_, decode_, inference_;
  prometheus::Histogram prompt_length_, output_length_;
  prometheus::Histogram pack_tokens_, pack_sequences_, step_;
};

}  // namespace sardine::metrics
