#include "engine/vision/processors/processor_files.h"

#include <cmath>
#include <limits>

#include "base/status.h"

namespace sardine::vision {
namespace {

// By Pillow's numbers.
absl::StatusOr<image::Filter> ReadFilter(const Json& resample, image::Filter fallback) {
  if (resample.IsNull()) return fallback;
  ASSIGN_OR_RETURN(const int64_t number, resample.Int(0, 5));
  if (number == 1) return image::Filter::kLanczos;
  if (number == 2) return image::Filter::kBilinear;
  if (number == 3) return image::Filter::kBicubic;
  return Unsupported(resample.Where(), " is ", number,
                     ", but only 1 (Lanczos), 2 (bilinear) and 3 (bicubic) are supported");
}

// One number for all channels, or one for each.
absl::StatusOr<std::array<double, 3>> ReadChannels(const Json& setting,
                                                   std::array<double, 3> values) {
  if (setting.IsNull()) return values;
  if (!setting.IsArray()) {
    ASSIGN_OR_RETURN(const double value, setting.Number());
    return std::array{value, value, value};
  }
  if (setting.size() != 1 && setting.size() != 3) {
    return Invalid(setting.Where(), " must have 1 or 3 numbers");
  }
  int channel = 0;
  RETURN_IF_ERROR(setting.ForEach([&](const Json& number) -> absl::Status {
    ASSIGN_OR_RETURN(values[channel++], number.Number());
    return absl::OkStatus();
  }));
  if (channel == 1) values[1] = values[2] = values[0];
  return values;
}

}  // namespace

absl::StatusOr<ProcessorFiles> ProcessorFiles::Load(const std::filesystem::path& folder,
                                                    Json config) {
  ProcessorFiles files;
  files.config_ = std::move(config);
  ASSIGN_OR_RETURN(files.processor_, Json::LoadIfPresent(folder / "processor_config.json"));
  files.images_ = files.processor_["image_processor"];
  if (files.images_.IsNull()) {
    ASSIGN_OR_RETURN(files.images_, Json::LoadIfPresent(folder / "preprocessor_config.json"));
  }
  if (files.images_.IsNull()) {
    return absl::NotFoundError(
        "the model has no preprocessor_config.json, and no processor_config.json with an "
        "image_processor");
  }
  if (!files.images_.IsObject()) return Invalid(files.images_.Where(), " must be an object");
  ASSIGN_OR_RETURN(files.tokenizer_, Json::LoadIfPresent(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(files.special_tokens_, Json::LoadIfPresent(folder / "special_tokens_map.json"));
  return files;
}

Json ProcessorFiles::operator[](std::string_view key) const {
  // What was passed to a processor's from_pretrained is saved with its tokenizer, and wins.
  const Json saved = tokenizer_[key];
  return saved.IsNull() ? images_[key] : saved;
}

absl::Status ProcessorFiles::CheckClass(std::initializer_list<std::string_view> names) const {
  const Json setting = images_["image_processor_type"];
  ASSIGN_OR_RETURN(const std::string given, setting.StringOr(*names.begin()));
  for (const std::string_view name : names) {
    if (given == name || given == Cat(name, "Fast") || given == Cat(name, "Pil")) {
      return absl::OkStatus();
    }
  }
  return Unsupported(setting.Where(), " is ", Quote(given), ", but only ", *names.begin(),
                     " is supported for this model");
}

absl::Status ProcessorFiles::CheckSwitch(std::string_view key, bool implemented) const {
  const Json setting = (*this)[key];
  ASSIGN_OR_RETURN(const bool given, setting.BoolOr(implemented));
  if (given == implemented) return absl::OkStatus();
  return Unsupported(setting.Where(), " is ", setting.Brief(), ", which is not supported");
}

absl::StatusOr<std::string> ProcessorFiles::Token(std::string_view name,
                                                  std::optional<std::string_view> fallback) const {
  constexpr size_t kMostBytes = 256;
  for (const Json& names : {tokenizer_, tokenizer_["extra_special_tokens"],
                            tokenizer_["model_specific_special_tokens"], special_tokens_}) {
    const Json token = names[name].IsObject() ? names[name]["content"] : names[name];
    if (token.IsNull()) continue;
    ASSIGN_OR_RETURN(std::string text, token.String());
    if (!text.empty() && text.size() <= kMostBytes) return text;
    return Invalid(token.Where(), " must have from 1 to ", kMostBytes, " bytes");
  }
  if (fallback) return std::string(*fallback);
  return Invalid("tokenizer_config.json names no ", name);
}

absl::StatusOr<Pixels> ProcessorFiles::ReadPixels(const PixelDefaults& defaults) const {
  const ProcessorFiles& settings = *this;
  RETURN_IF_ERROR(CheckSwitch("do_resize", true));
  RETURN_IF_ERROR(CheckSwitch("do_center_crop", false));
  Pixels pixels;
  ASSIGN_OR_RETURN(pixels.filter, ReadFilter(settings["resample"], defaults.filter));
  ASSIGN_OR_RETURN(const bool rescale, settings["do_rescale"].BoolOr(true));
  ASSIGN_OR_RETURN(const bool normalize, settings["do_normalize"].BoolOr(defaults.normalize));
  ASSIGN_OR_RETURN(double factor, settings["rescale_factor"].NumberOr(1.0 / 255));
  ASSIGN_OR_RETURN(const auto mean, ReadChannels(settings["image_mean"], defaults.mean));
  ASSIGN_OR_RETURN(const auto deviation, ReadChannels(settings["image_std"], defaults.deviation));
  if (!rescale) factor = 1;

  // In floats, and with the factor folded into the mean and the deviation, as there.
  const auto unit = static_cast<float>(1 / factor);
  for (int channel = 0; channel < 3; ++channel) {
    const float middle = static_cast<float>(mean[channel]) * unit;
    const float spread = static_cast<float>(deviation[channel]) * unit;
    for (int byte = 0; byte < 256; ++byte) {
      const float level = normalize ? (byte - middle) / spread : byte * static_cast<float>(factor);
      if (!std::isfinite(level)) {
        return Invalid("the image processor's rescale_factor, image_mean and image_std give pixel ",
                       "values that are not finite");
      }
      pixels.levels.push_back(level);
    }
  }
  return pixels;
}

absl::Status CheckAgrees(const Json& setting, int64_t fallback, int64_t needed) {
  ASSIGN_OR_RETURN(const int64_t given,
                   setting.IntOr(fallback, 1, std::numeric_limits<int32_t>::max()));
  if (given == needed) return absl::OkStatus();
  return Invalid(setting.Where(), " is ", given, setting.IsNull() ? " by default" : "",
                 ", but the tower in config.json needs ", needed);
}

}  // namespace sardine::vision
