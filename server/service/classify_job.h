#pragma once

#include "server/service/job.h"
#include "server/service/multi_input.h"

namespace sardine::service {

// A score for each label, of each input or of each of its tokens. It calls back once.
template <bool Tokens>
class ClassifierJob final : public TypedJob<ClassifyRequest, ClassifyReply> {
 public:
  static constexpr std::string_view kName = Tokens ? "token_classify" : "classify";

  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;
  void OnEvent(Call& call, engine::Event event) override;

 private:
  MultiInput inputs_;
  bool logits_ = false;
  ClassifyReply reply_;
};

using ClassifyJob = ClassifierJob<false>;
using ClassifyTokensJob = ClassifierJob<true>;

}  // namespace sardine::service
