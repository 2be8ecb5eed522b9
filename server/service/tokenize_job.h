#pragma once

#include "server/service/job.h"

namespace sardine::service {

// A text's or a chat's token ids, as generation would see them. It calls back once.
class TokenizeJob final : public TypedJob<TokenizeRequest, std::vector<int32_t>> {
 public:
  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;

 private:
  absl::Status Answer(Call& call);

  TokenizeRequest started_;  // From Start to Answer, while its pictures are fetched.
};

}  // namespace sardine::service
