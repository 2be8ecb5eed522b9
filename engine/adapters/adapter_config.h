// The adapter_config.json that peft writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "engine/text/pattern.h"

namespace sardine::adapters {

class AdapterConfig {
 public:
  struct Module {
    int rank = 0;
    double scale = 0;
  };

  // Refuses by name all that is more than plain LoRA.
  static absl::StatusOr<AdapterConfig> Read(const Json& json);

  // `name` is a module's path in the base model.
  absl::StatusOr<Module> Of(std::string_view name) const;

 private:
  // A value for the modules whose names end, from a dot, in a match.
  struct Exception {
    text::Pattern pattern;
    double value = 0;
  };

  static absl::StatusOr<std::vector<Exception>> ReadExceptions(
      const Json& json, absl::StatusOr<double> (*read)(const Json&));
  static absl::StatusOr<double> ValueFor(std::string_view name,
                                         const std::vector<Exception>& exceptions, double usual);

  double rank_ = 0;
  double alpha_ = 0;
  bool rank_stabilized_ = false;
  std::vector<Exception> ranks_;
  std::vector<Exception> alphas_;
};

}  // namespace sardine::adapters
