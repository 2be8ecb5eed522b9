// Hashes that say whether two loaded models give the same answers.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace sardine::engine {

struct ModelInfo;
struct ModelSource;
struct RuntimeOptions;

// What both hashes are made from.
struct LoadedModel {
  const ModelSource& source;
  const RuntimeOptions& options;
  const ModelInfo& info;
  const std::string& chat_source;  // The template in use.
};

// ModelInfo::fingerprint. `weights` is the Digest of each of the model's checkpoints.
std::string Fingerprint(const LoadedModel& model, const std::string& weights);

// Which model answers, and under which settings. Unlike the fingerprint it has the context length,
// and not the version of the arithmetic or the kind of GPU. Batch outputs store it, and resume in
// later releases, so it must mean the same in each.
struct ModelIdentity {
  uint64_t files = 0;     // The tensors, however they are sharded, and the files beside them.
  uint64_t settings = 0;  // Those that change answers, by their effect and not their spelling.

  bool operator==(const ModelIdentity&) const = default;
};

// Reads every tensor once more.
absl::StatusOr<ModelIdentity> Identify(const LoadedModel& model);

// The same two for a model with an adapter that has this digest.
std::string FingerprintWith(const std::string& fingerprint, const std::string& adapter);
ModelIdentity IdentityWith(ModelIdentity identity, const std::string& adapter);

// Of the files beside the weights but config.json, or of a GGUF file's metadata.
std::string TextFilesDigest(const ModelSource& source);

}  // namespace sardine::engine
