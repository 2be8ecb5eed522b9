#pragma once

#include "server/service/job.h"
#include "server/service/multi_input.h"

namespace sardine::service {

// The logprobs of texts that are given. It calls back once.
class ScoreJob final : public TypedJob<ScoreRequest, ScoreReply> {
 public:
  static constexpr std::string_view kName = "score";

  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;
  void OnEvent(Call& call, engine::Event event) override;

 private:
  MultiInput inputs_;
  int32_t top_logprobs_ = 0;
};

}  // namespace sardine::service
