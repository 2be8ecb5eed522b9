#include "engine/model/config_values.h"
#include "engine/model/families/common/gemma_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadGemma2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(
      ReadGemmaLike(json, {.own_keys = {"attn_logit_softcapping"}, .max_positions = 8192}, config));
  // Null turns a cap off.
  const auto cap = [&json](std::string_view key, double usual) {
    return ReadPositive(json[key], json.Has(key) ? 0 : usual);
  };
  ASSIGN_OR_RETURN(const float softcap, cap("attn_logit_softcapping", 50));
  for (LayerConfig& layer : config.layers) layer.attention.softcap = softcap;
  ASSIGN_OR_RETURN(config.logit_softcap, cap("final_logit_softcapping", 30));
  const WindowRule windows = {.when = WindowRule::When::kUnlessNull,
                              .slides = [](int layer) { return layer % 2 == 0; }};
  return ReadWindows(json, windows, config);
}

}  // namespace

const Family kGemma2 = {"gemma2", "Gemma2", ReadGemma2};

}  // namespace sardine::model
