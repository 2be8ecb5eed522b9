// What is known of a generation's size before the model runs: the memory that it holds, and
// whether its reply can fit.
#pragma once

#include <cstdint>

#include "server/service/output_processor.h"

namespace sardine::service {

// About the memory that a request takes as it arrived.
int64_t InputBytes(const GenerateRequest& request);

class GenerationSize {
 public:
  // All three must outlive it.
  GenerationSize(const GenerateRequest& request, const engine::EngineOptions& engine,
                 const OutputProcessor& output);

  // Counts the next prompt, whose `echo` may be null. It fails only if the reply is certain to be
  // too large.
  absl::Status Add(const engine::EngineRequest& part, const Echo* echo);

  // About the memory that it holds before the engine has it, and at most from then on.
  int64_t WaitingBytes() const { return waiting_; }
  int64_t HeldBytes() const;

 private:
  absl::Status AddReport(const engine::EngineRequest& part);
  int64_t LeastTokens(const engine::EngineRequest& part) const;

  const GenerateRequest& request_;
  const engine::EngineOptions& engine_;
  const OutputProcessor& output_;
  int64_t waiting_;
  int64_t choices_ = 0;
  int64_t copies_ = 0;       // Tokens, if every choice had its copy of its prompt at once.
  int64_t most_copies_ = 0;  // Of one prompt.
  // These three are bytes of the reply, as GenerateDelta counts them.
  int64_t echoed_ = 0;        // With the prompts' reports.
  int64_t least_output_ = 0;  // That is gathered, as is the next.
  int64_t most_output_ = 0;
};

}  // namespace sardine::service
