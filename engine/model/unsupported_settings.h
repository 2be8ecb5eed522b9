#pragma once

#include <span>
#include <string_view>

#include "base/json.h"
#include "base/status.h"

namespace sardine::model {

// A key that we do not implement, with the one value, if any, at which it does nothing.
struct UnsupportedSetting {
  std::string_view key;
  std::string_view neutral;
};

// Refuses the first setting that is in effect. Null and an empty list or object never are.
inline absl::Status RefuseSettings(const Json& object,
                                   std::span<const UnsupportedSetting> settings) {
  for (const auto& [key, neutral] : settings) {
    const Json value = object[key];
    const std::string text = value.IsNumber() ? Cat(value.Number().value_or(0)) : value.Brief();
    if (value.IsNull() || text == neutral || text == "[]" || text == "{}") continue;
    return Unsupported(value.Where(), " = ", value.Brief(), " is not supported");
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
