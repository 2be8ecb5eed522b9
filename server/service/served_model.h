#pragma once

#include <string>

#include "engine/engine.h"
#include "engine/runtime.h"
#include "server/images/policy.h"

namespace sardine::service {

// All that it refers to must outlive the service.
struct ServedModel {
  std::string name;
  const engine::ModelInfo& info;
  const text::Tokenizer& tokenizer;
  kernels::plan::PlanCache& plans;
  engine::EngineOptions engine;
  engine::StepModel steps;
  const chat::ChatTemplate* chat = nullptr;  // Null for none.
  engine::LiveWeights* weights = nullptr;    // Null if `steps` has one set, which never changes.
  images::Policy images;
  std::string default_adapter;  // That answers a request with no name. Empty for the base.

  const std::string& DefaultName() const {
    return default_adapter.empty() ? name : default_adapter;
  }
  engine::WeightsStatus Status() const {
    return weights != nullptr ? weights->Status() : engine::WeightsStatus{info.fingerprint};
  }
};

}  // namespace sardine::service
