#include "server/service/embed_job.h"

#include <algorithm>
#include <cmath>

#include "server/service/checks.h"
#include "server/service/pooling_inputs.h"

namespace sardine::service {
namespace {

// A vector of zeros stays as it is.
void Normalize(std::span<float> vector) {
  double squares = 0;
  for (const double x : vector) squares += x * x;
  const double length = std::max(std::sqrt(squares), 1e-12);
  for (float& x : vector) x = static_cast<float>(x / length);
}

}  // namespace

absl::StatusOr<Demand> EmbedJob::Check(const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, kName));
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(model.vectors, request().prompt_name));
  for (int64_t i = 0; request().prompt_name && i < std::ssize(request().inputs); ++i) {
    if (std::holds_alternative<std::string>(request().inputs[i])) continue;
    return InvalidField(Field("prompt_name"), " is for texts, and ", Field("inputs")[i],
                        " is token ids");
  }
  return DemandOfInputs(kName, request().inputs, prompt);
}

absl::Status EmbedJob::Start(Call& call) {
  const EmbedRequest request = TakeRequest();
  const engine::ModelInfo& model = call.context().model.info;
  const model::VectorConfig& config = model.vectors;
  engine::EngineRequest work = {.pooled = true};
  dimensions_ = config.dimensions;
  normalize_ = request.normalize.value_or(config.normalize);
  RETURN_IF_ERROR(
      SetInt(Field("dimensions"), request.dimensions, 1, config.dimensions, dimensions_));
  RETURN_IF_ERROR(SetPriority(request.priority, work));
  ASSIGN_OR_RETURN(const std::string_view prompt, PromptOf(config, request.prompt_name));
  ASSIGN_OR_RETURN(const std::optional<int32_t> cut,
                   CutLength(request.truncate, request.truncate_prompt_tokens, model));
  PoolingInputs inputs(call, Field("inputs"), cut);
  for (const Input& input : request.inputs) RETURN_IF_ERROR(inputs.AddInput(prompt, input));
  work.inputs = inputs.Take();
  const int64_t reply_bytes =
      std::ssize(request.inputs) * config.dimensions * int64_t{sizeof(float)};
  return inputs_.Submit(call, std::move(work), reply_bytes);
}

void EmbedJob::OnEvent(Call& call, engine::Event event) {
  std::optional<std::vector<engine::Event>> results = inputs_.Add(call, std::move(event));
  if (!results) return;
  EmbedReply reply = {.prompt_tokens = inputs_.tokens()};
  for (engine::Event& result : *results) {
    result.vector.resize(dimensions_);
    if (normalize_) Normalize(result.vector);
    reply.vectors.push_back(std::move(result.vector));
  }
  Send(std::move(reply));
}

}  // namespace sardine::service
