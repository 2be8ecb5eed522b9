#pragma once

#include "server/service/job.h"
#include "server/service/multi_input.h"

namespace sardine::service {

// Orders documents by how well each answers a query. It calls back once.
class RerankJob final : public TypedJob<RerankRequest, RerankReply> {
 public:
  static constexpr std::string_view kName = "rerank";

  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;
  void OnEvent(Call& call, engine::Event event) override;

 private:
  MultiInput inputs_;
  int32_t top_n_ = engine::kMaxInputs;
  bool sigmoid_ = false;
};

}  // namespace sardine::service
