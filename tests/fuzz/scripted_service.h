#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/service/service.h"
#include "tests/server/images/scripted_pictures.h"
#include "tests/server/service/scripted_weights.h"
#include "tests/support/scripted_model.h"

namespace sardine {

// A service over a scripted decoder that also embeds, or over a reranker.
class ScriptedService {
 public:
  struct Options {
    std::string name;
    int32_t context = 0;
    std::string chat_template;  // A reranker has none.
    bool sees = false;
  };

  explicit ScriptedService(const Options& options);

  // From now on the model prefers to write `reply`, which may be any bytes, and then EOS.
  void SetReply(std::string_view reply);

  // Whether nothing is left of any request.
  bool Idle() const;

  service::Service& service() { return *service_; }

 private:
  std::unique_ptr<text::Tokenizer> tokenizer_;
  std::unique_ptr<chat::ChatTemplate> chat_;
  engine::ModelInfo info_;
  kernels::plan::PlanCache plans_;
  ScriptedModel model_;
  std::unique_ptr<ScriptedProcessor> processor_;
  ScriptedSeeingWeights seeing_weights_;
  ScriptedWeights weights_;
  std::unique_ptr<service::Service> service_;
};

}  // namespace sardine
