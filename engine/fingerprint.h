// Hashes that say whether two loaded models give the same answers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace sardine::model {
class Checkpoint;
}

namespace sardine::engine {

struct ModelInfo;
struct RuntimeOptions;

// ModelInfo::fingerprint. `rest` is whatever else may change a bit.
std::string Fingerprint(const std::filesystem::path& folder, const ModelInfo& info,
                        const std::string& rest);

// Which model answers, and under which settings. Unlike the fingerprint it leaves out the build and
// the kind of processor. Batch outputs store it, so it must mean the same in every release.
struct ModelIdentity {
  uint64_t files = 0;     // The tensors, however they are sharded, and the files beside them.
  uint64_t settings = 0;  // Those that change answers, by their effect and not their spelling.

  bool operator==(const ModelIdentity&) const = default;
};

// Reads every tensor once more. `chat_source` is the template in use.
absl::StatusOr<ModelIdentity> Identify(const std::filesystem::path& folder,
                                       const model::Checkpoint& checkpoint,
                                       const RuntimeOptions& options, const ModelInfo& info,
                                       const std::string& chat_source);

}  // namespace sardine::engine
