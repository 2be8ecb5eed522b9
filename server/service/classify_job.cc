#include "server/service/classify_job.h"

#include <algorithm>

#include "base/portable_math.h"
#include "server/service/checks.h"
#include "server/service/pooling_inputs.h"

namespace sardine::service {
namespace {

constexpr int64_t kMaxScores = 1 << 24;  // In one reply.

void ToProbabilities(model::VectorConfig::Scores kind, std::span<float> logits) {
  if (kind == model::VectorConfig::Scores::kSigmoid) {
    for (float& x : logits) x = static_cast<float>(1 / (1 + PortableExp(-x)));
  } else if (kind == model::VectorConfig::Scores::kSoftmax) {
    const double best = std::ranges::max(logits);
    double total = 0;
    for (const float x : logits) total += PortableExp(x - best);
    for (float& x : logits) x = static_cast<float>(PortableExp(x - best) / total);
  }
}

}  // namespace

template <bool Tokens>
absl::StatusOr<Demand> ClassifierJob<Tokens>::Check(const engine::ModelInfo& model) {
  RETURN_IF_ERROR(CheckJob(model, kName));
  ASSIGN_OR_RETURN(Demand demand, DemandOfInputs(kName, request().inputs, /*prompt=*/""));
  for (const std::optional<std::string>& second : request().second_texts) {
    demand.input_bytes += int64_t{sizeof(second)} + (second ? std::ssize(*second) : 0);
  }
  return demand;
}

template <bool Tokens>
absl::Status ClassifierJob<Tokens>::Start(Call& call) {
  ClassifyRequest request = TakeRequest();
  const engine::ModelInfo& model = call.context().model.info;
  engine::EngineRequest work = {.pooled = true};
  logits_ = request.logits;
  RETURN_IF_ERROR(SetPriority(request.priority, work));
  ASSIGN_OR_RETURN(const std::optional<int32_t> cut,
                   CutLength(request.truncate, request.truncate_prompt_tokens, model));
  PoolingInputs inputs(call, Field("inputs"), cut);
  request.second_texts.resize(request.inputs.size());
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const Input& input = request.inputs[i];
    const std::optional<std::string>& second = request.second_texts[i];
    RETURN_IF_ERROR(second ? inputs.AddPair("", std::get<std::string>(input), *second)
                           : inputs.AddInput("", input));
  }
  work.inputs = inputs.Take();
  int64_t scores = 0;
  for (const engine::EngineInput& input : work.inputs) {
    reply_.results.push_back({Tokens ? input.tokens : std::vector<int32_t>()});
    scores += (Tokens ? std::ssize(input.tokens) : 1) * model.vectors.dimensions;
  }
  if (scores > kMaxScores) {
    return InvalidField(Field("inputs"), " would get ", scores, " scores; the limit is ",
                        kMaxScores);
  }
  return inputs_.Submit(call, std::move(work), scores * int64_t{sizeof(float)});
}

template <bool Tokens>
void ClassifierJob<Tokens>::OnEvent(Call& call, engine::Event event) {
  std::optional<std::vector<engine::Event>> events = inputs_.Add(call, std::move(event));
  if (!events) return;
  const model::VectorConfig& config = call.context().model.info.vectors;
  for (engine::Event& each : *events) {
    ClassifyReply::Result& result = reply_.results[each.choice];
    result.scores = std::move(each.vector);
    for (size_t first = 0; first < result.scores.size(); first += config.dimensions) {
      const std::span<float> row = std::span(result.scores).subspan(first, config.dimensions);
      result.best.push_back(static_cast<int32_t>(std::ranges::max_element(row) - row.begin()));
      if (!logits_) ToProbabilities(config.scores, row);
    }
  }
  reply_.prompt_tokens = inputs_.tokens();
  Send(std::move(reply_));
}

template class ClassifierJob<false>;
template class ClassifierJob<true>;

}  // namespace sardine::service
