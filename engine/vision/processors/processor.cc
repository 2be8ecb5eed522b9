#include "engine/vision/processor.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/status.h"
#include "engine/vision/processors/family.h"

namespace sardine::vision {
namespace {

struct ProcessorFamily {
  std::string_view model_type;
  OpenedProcessor (*open)(const ProcessorFiles& files, const ProcessorOptions& options);
};

constexpr auto kProcessorFamilies = std::to_array<ProcessorFamily>({
    {"gemma3", OpenGemma3},
    {"gemma4", OpenGemma4},
    {"idefics3", OpenIdefics3},
    {"qwen2_5_vl", OpenQwen25Vl},
    {"qwen3_5", OpenQwen35},
    {"qwen3_5_moe", OpenQwen35},
    {"qwen3_vl", OpenQwen3Vl},
    {"qwen3_vl_moe", OpenQwen3Vl},
    {"smolvlm", OpenSmolVlm},
});

}  // namespace

OpenedProcessor Processor::Open(const std::filesystem::path& folder,
                                const ProcessorOptions& options) {
  ASSIGN_OR_RETURN(const Json config, Json::Load(folder / "config.json"));
  ASSIGN_OR_RETURN(const std::string type, config["model_type"].StringOr(""));
  const auto* family = std::ranges::find(kProcessorFamilies, type, &ProcessorFamily::model_type);
  const Json tower = config["vision_config"];
  if (family == kProcessorFamilies.end() || tower.IsNull()) return nullptr;
  if (!tower.IsObject()) return Invalid(tower.Where(), " must be an object");
  if (options.max_tokens.value_or(1) < 1) return Invalid("a picture needs at least one token");
  ASSIGN_OR_RETURN(const ProcessorFiles files, ProcessorFiles::Load(folder, config));
  return family->open(files, options);
}

}  // namespace sardine::vision
