// The weights and adapters that a model answers with, and the ways to change them while it runs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/fingerprint.h"
#include "kernels/conditioning.h"

namespace sardine::vision {
class Encoder;
}  // namespace sardine::vision

namespace sardine::engine {

// One version of the weights, with an adapter or none. Both stay loaded while it is held, so a call
// holds it only while it has work for the engine.
struct Variant {
  std::string fingerprint;
  ModelIdentity identity;               // As ModelInfo's.
  std::string weight_version;           // The label that came with the weights, or empty.
  kernels::Conditioning conditioning;   // With no insets.
  vision::Encoder* pictures = nullptr;  // Null if the model sees none.
};

struct AdapterInfo {
  std::string name;
  std::filesystem::path folder;
  std::string fingerprint;  // With the current weights.
  ModelIdentity identity;
  int rank = 0;  // The highest.
  int64_t bytes = 0;
};

struct WeightsStatus {
  std::string fingerprint;  // With no adapter. These three hold during sleep too.
  std::string weight_version;
  std::filesystem::path path;
  bool has_weights = true;
  bool has_cache = true;
  int64_t replacements = 0;
  std::vector<AdapterInfo> adapters;  // By name.

  bool awake() const { return has_weights && has_cache; }
};

// Thread-safe. Current and Status never wait. The others may take long, and only one of them may
// run at a time. One that fails changes nothing.
class LiveWeights {
 public:
  virtual ~LiveWeights() = default;

  // What a request that starts now gets. With no name it has no adapter. NotFound for an adapter
  // that is not loaded, and Unavailable during sleep and while weights are loaded in place.
  virtual absl::StatusOr<std::shared_ptr<const Variant>> Current(
      std::string_view adapter) const = 0;
  virtual WeightsStatus Status() const = 0;

  // AlreadyExists for a name that is taken, unless `replace`. ResourceExhausted if it does not fit.
  // Requests that have begun go on with what they had.
  virtual absl::Status LoadAdapter(const std::string& name, const std::filesystem::path& folder,
                                   bool replace) = 0;
  virtual absl::Status UnloadAdapter(const std::string& name) = 0;

  // Takes the weights of a checkpoint of the same model, once it has read them through. If two
  // copies fit, it loads them between steps, and requests that have begun end on the old ones.
  // Otherwise it calls `drain`, and loads in place. That must return once no variant is held, and
  // none may be asked for until this returns. Should that load fail, the old files are read again,
  // and if they are gone the model is left asleep. Weights that are asleep are loaded by it.
  virtual absl::Status Replace(const std::filesystem::path& path, std::string weight_version,
                               const std::function<void()>& drain) = 0;

  // No variant may be held, and the prefix cache must be cleared before the next request. Level 1
  // frees the KV cache and a GPU's weights, and level 2 the weights on any device. Adapters stay.
  virtual absl::Status Sleep(int level) = 0;
  // Weights come back from their files.
  virtual absl::Status Wake(bool weights, bool cache) = 0;
};

}  // namespace sardine::engine
