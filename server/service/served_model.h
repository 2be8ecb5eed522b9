#pragma once

#include <string>

#include "engine/engine.h"
#include "engine/runtime.h"

namespace sardine::service {

// All that it refers to must outlive the service.
struct ServedModel {
  std::string name;
  const engine::ModelInfo& info;
  const text::Tokenizer& tokenizer;
  kernels::plan::PlanCache& plans;
  engine::EngineOptions engine;
  engine::Executor::Forward forward;
  const chat::ChatTemplate* chat = nullptr;  // Null for none.
};

}  // namespace sardine::service
