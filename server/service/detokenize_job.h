#pragma once

#include "server/service/job.h"

namespace sardine::service {

// The text of token ids. It calls back once.
class DetokenizeJob final : public TypedJob<DetokenizeRequest, std::string> {
 public:
  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;
};

}  // namespace sardine::service
