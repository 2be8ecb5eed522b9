#include "base/json_writer.h"
#include "kernels/adapter.h"
#include "server/api/trainers/trainers.h"

namespace sardine::api::trainers {
namespace {

// Only memory limits the number of adapters, and a client compares with a number.
constexpr int64_t kNoLimit = INT32_MAX;

const char* TorchTypeOf(DType type) {
  if (type == DType::kF32) return "torch.float32";
  return type == DType::kF16 ? "torch.float16" : "torch.bfloat16";
}

void WriteModelConfig(const service::ServedModel& model, JsonWriter& json) {
  const engine::ModelInfo& info = model.info;
  json.BeginObject().Key("served_model_name").String(model.name);
  json.Key("dtype").String(TorchTypeOf(info.dtype)).Key("quantization");
  const bool plain = info.format.empty() && info.quantization == kernels::Quantization::kNone;
  plain ? json.Null() : json.String(info.WeightType());
  json.Key("max_model_len").Int(info.memory.context).Key("return_sampling_mask").Raw("false");
  json.Key("logprobs_mode");
  json.String(info.policy.processed_logprobs ? "processed_logprobs" : "raw_logprobs").EndObject();
}

}  // namespace

absl::StatusOr<std::string> ServerInfo(const GetRequest& request) {
  ASSIGN_OR_RETURN(const auto choice, request.models.Choose(request.model, "generate"));
  JsonWriter json;
  json.BeginObject().Key("vllm_config").BeginObject();
  WriteModelConfig(choice->model(), json.Key("model_config"));
  json.Key("lora_config").BeginObject().Key("max_loras").Int(kNoLimit);
  json.Key("max_lora_rank").Int(kernels::kMaxRank).EndObject();
  json.Key("parallel_config").BeginObject().Key("data_parallel_size").Int(1).EndObject();
  return json.Key("weight_transfer_config").Null().EndObject().EndObject().Take();
}

}  // namespace sardine::api::trainers
