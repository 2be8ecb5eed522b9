#include "engine/model/formats/quantization_config.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "kernels/coding.h"

namespace sardine::model {
namespace {

constexpr size_t kMaxSchemes = 4096;

// In lower case. Null gives the first, if it `may_be_null`.
absl::StatusOr<std::string> OneOf(const Json& value, std::initializer_list<const char*> choices,
                                  bool may_be_null = true) {
  ASSIGN_OR_RETURN(std::string name,
                   may_be_null ? value.StringOr(*choices.begin()) : value.String());
  absl::AsciiStrToLower(&name);
  if (std::ranges::count(choices, name) > 0) return name;
  return Unsupported(value.Where(), " = ", value.Brief(), " is not supported; it must be one of ",
                     absl::StrJoin(choices, ", "));
}

absl::Status RefuseIfSet(const Json& value) {
  if (value.IsNull() || value.Brief() == "{}" || value.Brief() == "[]" ||
      value.Brief() == "false") {
    return absl::OkStatus();
  }
  return Unsupported(value.Where(), " = ", value.Brief(), " is not supported");
}

// So many inputs that share a scale. -1 gives 0, for all.
absl::StatusOr<int64_t> ReadInputs(const Json& value, int64_t fallback) {
  ASSIGN_OR_RETURN(const int64_t inputs, value.IntOr(fallback, -1, kernels::kWholeRow));
  if (inputs == -1) return 0;
  if (inputs > 0 && inputs % kernels::kHalfGroup == 0) return inputs;
  return Unsupported(value.Where(), " = ", value.Brief(),
                     " is not supported; it must be a multiple of ", kernels::kHalfGroup);
}

// From [outputs, inputs].
absl::Status ReadBlock(const Json& value, WeightScheme& scheme) {
  if (!value.IsArray() || value.size() != 2) {
    return Invalid(value.Where(), " must be two sizes, not ", value.Brief());
  }
  scheme.outputs = 0;
  return value.ForEach([&](const Json& size) -> absl::Status {
    int64_t& next = scheme.outputs == 0 ? scheme.outputs : scheme.inputs;
    ASSIGN_OR_RETURN(next,
                     scheme.outputs == 0 ? size.Int(1, kernels::kWholeRow) : ReadInputs(size, 0));
    return absl::OkStatus();
  });
}

// A scale for each tensor, and one for each output, can be told by their shapes alone.
void AddPlainFp8(QuantizationConfig& config) {
  config.schemes.push_back({.floats = true, .bits = 8});
  config.schemes.push_back({.floats = true, .bits = 8, .outputs = 1});
}

absl::Status ReadFp8(const Json& json, QuantizationConfig& config) {
  RETURN_IF_ERROR(OneOf(json["fmt"], {"e4m3", "float8_e4m3fn"}).status());
  if (!json["weight_block_size"].IsNull() || !json.Has("weight_block_size")) {
    WeightScheme& block = config.schemes.emplace_back(WeightScheme{true, 8, true, 128, 128});
    if (json.Has("weight_block_size")) RETURN_IF_ERROR(ReadBlock(json["weight_block_size"], block));
  }
  AddPlainFp8(config);
  const std::string inputs = json["activation_scheme"].String().value_or("");
  for (WeightScheme& scheme : config.schemes) {
    scheme.fp8_inputs = inputs == "dynamic" || inputs == "static";
  }
  return absl::OkStatus();
}

absl::Status ReadFormat(const Json& value) {
  return OneOf(value, {"mixed-precision", "float-quantized", "int-quantized", "naive-quantized",
                       "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                       "mxfp8-quantized", "dense"})
      .status();
}

absl::StatusOr<WeightScheme> ReadScheme(const Json& json) {
  WeightScheme scheme;
  ASSIGN_OR_RETURN(const std::string type, OneOf(json["type"], {"int", "float"}));
  scheme.floats = type == "float";
  ASSIGN_OR_RETURN(scheme.bits, json["num_bits"].IntOr(8, 1, 8));
  ASSIGN_OR_RETURN(scheme.symmetric, json["symmetric"].BoolOr(true));
  if (scheme.floats && !scheme.symmetric) {
    return Unsupported(json["symmetric"].Where(), " = false is not supported for floats");
  }
  if (scheme.floats && scheme.bits != 4 && scheme.bits != 8) {
    return Unsupported(json["num_bits"].Where(), " = ", scheme.bits,
                       " is not supported for floats");
  }
  RETURN_IF_ERROR(RefuseIfSet(json["sub_block_structure"]));
  ASSIGN_OR_RETURN(std::string strategy, OneOf(json["strategy"], {"tensor", "channel", "group",
                                                                  "tensor_group", "block"}));
  if (json["strategy"].IsNull() && !json["group_size"].IsNull()) strategy = "group";
  scheme.outputs = strategy == "tensor" ? 0 : 1;
  if (strategy == "block") RETURN_IF_ERROR(ReadBlock(json["block_structure"], scheme));
  if (strategy.ends_with("group")) {
    ASSIGN_OR_RETURN(scheme.inputs, ReadInputs(json["group_size"], 0));
    scheme.divides = true;
  }
  return scheme;
}

absl::Status ReadCompressedTensors(const Json& json, QuantizationConfig& config) {
  RETURN_IF_ERROR(ReadFormat(json["format"]));
  RETURN_IF_ERROR(RefuseIfSet(json["transform_config"]));
  RETURN_IF_ERROR(RefuseIfSet(json["moe_sparsity_config"]));
  RETURN_IF_ERROR(OneOf(json["sparsity_config"]["format"], {"dense"}).status());
  return json["config_groups"].ForEachMember(
      [&](const std::string& /*name*/, const Json& group) -> absl::Status {
        if (!group.IsObject()) return Unsupported(group.Where(), " must spell its scheme out");
        RETURN_IF_ERROR(ReadFormat(group["format"]));
        if (group["weights"].IsNull()) return absl::OkStatus();
        ASSIGN_OR_RETURN(config.schemes.emplace_back(), ReadScheme(group["weights"]));
        const Json inputs = group["input_activations"];
        config.schemes.back().fp8_inputs = inputs["type"].String().value_or("") == "float" &&
                                           inputs["num_bits"].IntOr(8, 1, 64).value_or(0) == 8;
        return absl::OkStatus();
      });
}

// `usual` has what `json` leaves out.
absl::StatusOr<WeightScheme> ReadGroups(const Json& json, WeightScheme usual) {
  const auto either = [&](const char* key, const char* older) {
    return json[json.Has(older) && !json.Has(key) ? older : key];
  };
  ASSIGN_OR_RETURN(usual.bits, either("bits", "w_bit").IntOr(usual.bits, 2, 8));
  ASSIGN_OR_RETURN(usual.inputs, ReadInputs(either("group_size", "q_group_size"),
                                            usual.inputs == 0 ? -1 : usual.inputs));
  return usual;
}

constexpr WeightScheme kUsualGroups = {false, 4, false, 1, 128, true};

absl::Status ReadAwq(const Json& json, QuantizationConfig& config) {
  for (const char* key : {"version", "format"})
    RETURN_IF_ERROR(OneOf(json[key], {"gemm"}).status());
  if (json["backend"].String().value_or("") == "llm-awq") return RefuseIfSet(json["backend"]);
  ASSIGN_OR_RETURN(WeightScheme scheme, ReadGroups(json, kUsualGroups));
  if (scheme.bits != 4) return Unsupported(json["bits"].Where(), " must be 4 for awq");
  ASSIGN_OR_RETURN(const bool zero_point, json["zero_point"].BoolOr(true));
  scheme.symmetric = !zero_point;
  config.schemes = {scheme};
  return absl::OkStatus();
}

absl::Status ReadGptq(const Json& json, QuantizationConfig& config) {
  RETURN_IF_ERROR(RefuseIfSet(json["is_marlin_format"]));
  RETURN_IF_ERROR(RefuseIfSet(json["adapter"]));
  const Json format = json[json["checkpoint_format"].IsNull() ? "format" : "checkpoint_format"];
  ASSIGN_OR_RETURN(const std::string version, OneOf(format, {"gptq", "gptq_v2"}));
  config.zeros_too_low = version == "gptq";
  ASSIGN_OR_RETURN(const WeightScheme usual, ReadGroups(json, kUsualGroups));
  config.schemes = {usual};
  // Settings for the modules that match each pattern.
  return json["dynamic"].ForEachMember([&](const std::string&, const Json& own) -> absl::Status {
    ASSIGN_OR_RETURN(config.schemes.emplace_back(), ReadGroups(own, usual));
    return absl::OkStatus();
  });
}

absl::Status ReadModelOpt(const Json& json, QuantizationConfig& config) {
  bool fp8_inputs = true;  // Unless any FP8 module is of the kind that has only its weights so.
  const auto check = [&](const std::string& /*module*/, const Json& own) -> absl::Status {
    ASSIGN_OR_RETURN(
        const std::string algorithm,
        OneOf(own["quant_algo"], {"mixed_precision", "nvfp4", "w4a16_nvfp4", "fp8",
                                  "fp8_per_channel_per_token", "fp8_pb_wo", "fp8_block_scales"}));
    fp8_inputs = fp8_inputs && algorithm != "fp8_pb_wo";
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(check("", json));
  RETURN_IF_ERROR(json["quantized_layers"].ForEachMember(check));
  AddPlainFp8(config);
  config.schemes.push_back({true, 8, true, 128, 128});
  for (WeightScheme& scheme : config.schemes) scheme.fp8_inputs = fp8_inputs;
  config.schemes.push_back({true, 4, true, 1, 16, true});
  return absl::OkStatus();
}

absl::Status ReadMethod(const Json& json, QuantizationConfig& config) {
  if (json["quant_method"].IsNull() && !json["quant_algo"].IsNull()) {
    config.method = "modelopt";
  } else {
    ASSIGN_OR_RETURN(config.method,
                     OneOf(json["quant_method"],
                           {"fp8", "compressed-tensors", "awq", "gptq", "mxfp4", "modelopt"},
                           /*may_be_null=*/false));
  }
  if (config.method == "fp8") return ReadFp8(json, config);
  if (config.method == "compressed-tensors") return ReadCompressedTensors(json, config);
  if (config.method == "awq") return ReadAwq(json, config);
  if (config.method == "gptq") return ReadGptq(json, config);
  if (config.method == "modelopt") return ReadModelOpt(json, config);
  config.schemes.push_back({true, 4, true, 1, 32, true});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<QuantizationConfig> QuantizationConfig::Read(const Json& config,
                                                            const std::filesystem::path& folder) {
  Json json = config["quantization_config"];
  if (json.IsNull()) json = config["text_config"]["quantization_config"];
  if (json.IsNull()) json = config["compression_config"];  // As compressed-tensors first named it.
  if (json.IsNull() || json.Brief() == "{}") {
    ASSIGN_OR_RETURN(const Json own, Json::LoadIfPresent(folder / "hf_quant_config.json"));
    json = own["quantization"];
    if (json["quant_algo"].IsNull()) return QuantizationConfig();
  }
  QuantizationConfig result;
  RETURN_IF_ERROR(ReadMethod(json, result));
  if (result.schemes.size() <= kMaxSchemes) return result;
  return Exhausted(json.Where(), " has more than ", kMaxSchemes, " schemes");
}

}  // namespace sardine::model
