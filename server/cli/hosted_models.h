#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/follower.h"
#include "server/cli/log.h"
#include "server/cli/node.h"
#include "server/cli/settings.h"
#include "server/metrics/model_metrics.h"
#include "server/service/core_sharing.h"
#include "server/service/service.h"
#include "server/service/time_slicer.h"

namespace sardine::cli {

// The models of one process, each with a service of its own. They share memory and devices.
class HostedModels {
 public:
  // All four must outlive it.
  HostedModels(const Settings& settings, const Log& log, kernels::plan::PlanCache& plans,
               service::CoreSharing& cores);
  ~HostedModels();

  // Fetches what is missing, and loads them all or fails. The other methods come after it.
  absl::Status Load(const Environment& environment, int threads);

  // Null unless the model is divided among processes.
  Node* node() const { return node_.get(); }
  // As Follower::Run, on a rank other than 0. That has no services, and none of the methods below.
  absl::Status Follow();

  std::vector<service::Service*> services() const;
  // Of the host's memory, what their weights, activations and full KV caches take.
  int64_t HostBytes() const;
  // What was loaded, and what may surprise the operator.
  void LogFacts() const;
  void WriteMetrics(metrics::MetricsPage& page) const;

 private:
  struct Hosted {
    std::string name;
    std::string default_adapter;  // If its MODEL is an adapter.
    bool on_cpu = true;
    std::unique_ptr<engine::Runtime> runtime;
    std::shared_ptr<metrics::ModelMetrics> metrics;
    std::unique_ptr<service::Service> service;
    std::unique_ptr<engine::Follower> follower;
  };

  engine::RuntimeOptions OptionsOf(const ModelSettings& model, int threads) const;
  absl::Status LoadRuntimes(const Environment& environment, int threads);
  absl::Status Open(size_t index, const Environment& environment, int threads);
  absl::Status NameBase(size_t index, const std::string& base);
  void TakeTurn(const Hosted& model, const std::function<void()>& work);
  engine::StepTurns TurnsOf(size_t index);
  void StartService(size_t index);

  const Settings& settings_;
  const Log& log_;
  kernels::plan::PlanCache& plans_;
  service::CoreSharing& cores_;
  service::TimeSlicer cpu_;
  service::TimeSlicer gpu_;
  std::unique_ptr<Node> node_;
  std::vector<Hosted> models_;  // In the order of the settings.
};

}  // namespace sardine::cli
