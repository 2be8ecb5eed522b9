#pragma once

#include "server/service/job.h"
#include "server/service/output_processor.h"
#include "server/service/prompt_reporter.h"

namespace sardine::service {

// Continues all of a request's prompts, as the parts of one request to the engine. Calls back for
// each delta, and last with an error or with a delta that has a summary. A fault in any prompt
// comes before the first delta.
class GenerateJob final : public TypedJob<GenerateRequest, GenerateDelta> {
 public:
  static constexpr std::string_view kName = "generate";

  using TypedJob::TypedJob;

  absl::StatusOr<Demand> Check(const engine::ModelInfo& model) override;
  absl::Status Start(Call& call) override;
  void OnEvent(Call& call, engine::Event event) override;

 private:
  absl::Status Prepare(Call& call);

  engine::EngineRequest settings_;  // From Check to Prepare.
  GenerateRequest started_;         // From Start to Prepare, while its pictures are fetched.
  std::unique_ptr<OutputProcessor> output_;
  std::unique_ptr<PromptReporter> reporter_;
  std::shared_ptr<Recorder> recorder_;  // The request's.
};

}  // namespace sardine::service
