// Loads a model's weights: the first ones, and those of other checkpoints that are to replace them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "engine/adapters/adapter_files.h"
#include "engine/model_source.h"
#include "engine/runtime.h"
#include "engine/tower_source.h"

namespace sardine::engine {

// One checkpoint on the backend, with its activations and without a KV cache. Destroying it takes a
// turn.
struct Version {
  explicit Version(kernels::DeviceTurn turn) : take_turn(std::move(turn)) {}
  Version(const Version&) = delete;
  Version& operator=(const Version&) = delete;
  ~Version();

  const kernels::DeviceTurn take_turn;
  std::unique_ptr<model::Model> model;
  std::unique_ptr<vision::Encoder> pictures;  // Null if it sees none.
  std::string fingerprint;
  ModelIdentity identity;
  int64_t parameters = 0;
  uint32_t serial = 0;  // The same on every rank, and unlike any adapter's.
};

// A checkpoint that has been surveyed and not yet read.
struct Candidate {
  std::unique_ptr<ModelSource> source;
  std::unique_ptr<TowerSource> tower;  // Null for none.
  int64_t weight_bytes = 0;            // Of the language model.
  // If the served tokenizer and the like are not the ones beside it, their digest.
  std::string borrowed;
};

class VersionLoader {
 public:
  // What all versions have in common. It must outlive the loader.
  struct Served {
    const RuntimeOptions& options;
    const ModelInfo& info;
    const text::Tokenizer& tokenizer;
    const std::string& chat_source;
    kernels::Backend& backend;
    Device device = Device::kCpu;
    group::Peers peers;  // Only the leader loads a tower.
  };

  VersionLoader(Served served, model::ModelLimits limits, const Candidate& first,
                std::vector<model::Site> sites);

  const Served& served() const { return served_; }
  const adapters::BaseModel& base() const { return base_; }
  // Refuses a folder whose chat template is not the one that would be used.
  absl::Status CheckTemplates(const absl::StatusOr<text::TemplateSources>& own) const;

  // Refuses a checkpoint of any other model. It need not have a tokenizer.
  absl::StatusOr<Candidate> Open(const std::filesystem::path& path) const;
  // What it takes of the device, once it is loaded.
  int64_t BytesOf(const Candidate& candidate) const;
  // Reads each tensor that loading would, and keeps nothing. It refuses weights that have diverged.
  // A rank reads its share of them.
  absl::Status ReadThrough(const Candidate& candidate) const;
  // It takes turns. `on_bytes` may be null. All ranks call it, and it fails on all or on none.
  absl::StatusOr<std::unique_ptr<Version>> Load(Candidate candidate,
                                                std::function<void(int64_t)> on_bytes) const;

 private:
  absl::Status CheckText(const ModelSource& source, bool same_files) const;
  absl::Status SurveyTower(Candidate& candidate) const;
  absl::StatusOr<std::string> LoadStages(ModelSource& source, kernels::WeightStore& store,
                                         model::ModelWeights& weights, Version& version) const;
  absl::StatusOr<std::string> LoadOwnShare(Candidate& candidate, Version& version,
                                           std::function<void(int64_t)> on_bytes) const;
  std::optional<DType> OperandType() const;

  const Served served_;
  const model::ModelLimits limits_;
  const adapters::BaseModel base_;
  const std::string text_digest_;
  const text::TemplateSources templates_;
  std::optional<vision::EncoderOptions> tower_;
  std::string tower_shape_;
};

}  // namespace sardine::engine
