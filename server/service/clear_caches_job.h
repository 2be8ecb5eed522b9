#pragma once

#include "server/service/job.h"

namespace sardine::service {

// Empties the caches of prefixes, of pictures and of attention masks. It calls back once.
class ClearCachesJob final : public TypedJob<ClearCachesRequest, std::monostate> {
 public:
  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;
  void OnEvent(Call& call, engine::Event event) override;
};

}  // namespace sardine::service
