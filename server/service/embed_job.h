#pragma once

#include "server/service/job.h"
#include "server/service/multi_input.h"

namespace sardine::service {

// A vector for each input. It calls back once.
class EmbedJob final : public TypedJob<EmbedRequest, EmbedReply> {
 public:
  static constexpr std::string_view kName = "embed";

  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;
  void OnEvent(Call& call, engine::Event event) override;

 private:
  MultiInput inputs_;
  int32_t dimensions_ = 0;
  bool normalize_ = false;
};

}  // namespace sardine::service
