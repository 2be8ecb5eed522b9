#include "engine/model/formats/quantized_modules.h"

#include "base/status.h"

namespace sardine::model {
namespace {

// "mlp.up_proj." for "mlp.up_proj.weight", and empty for a stack.
std::string PrefixOf(const std::string& name) {
  constexpr std::string_view kWeight = "weight";
  return name.ends_with(Cat(".", kWeight)) ? name.substr(0, name.size() - kWeight.size()) : "";
}

}  // namespace

bool HasQweight(const TensorTable& table, const std::string& name) {
  return !PrefixOf(name).empty() && table.Has(PrefixOf(name) + "qweight");
}

bool HasPackedWeights(const TensorTable& table, const std::string& name) {
  return HasQweight(table, name) || table.Has(name + "_packed") || table.Has(name + "_blocks");
}

absl::StatusOr<CodedMatrix> ReadQuantizedModule(const StoredModule& module) {
  StoredModule named = module;
  std::string_view suffix;
  if (HasQweight(module.table, module.name)) {
    named.name = PrefixOf(module.name);
    suffix = "qweight";
  } else if (!module.Has("")) {
    suffix = module.Has("_packed") ? "_packed" : "_blocks";
  }
  ASSIGN_OR_RETURN(const TensorReader weights, named.Take(suffix));
  if (module.config.method.empty()) {
    return Unsupported(weights.Where(), " has type ", Quote(weights.tensor.type_name),
                       ", and config.json has no quantization_config");
  }
  if (suffix == "qweight") {
    RETURN_IF_ERROR(weights.ExpectType("I32"));
  } else if (suffix == "_blocks") {
    RETURN_IF_ERROR(weights.ExpectType("U8"));
  } else {
    RETURN_IF_ERROR(weights.ExpectType(suffix.empty() ? "BF16 F16 F32 F8_E4M3 I8 U8" : "I32 U8"));
  }
  const bool integers = weights.tensor.type_name.starts_with("I");
  return integers ? ReadIntegerCodes(named, weights) : ReadFloatCodes(named, weights);
}

}  // namespace sardine::model
