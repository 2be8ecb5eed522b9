#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/file.h"
#include "base/json.h"
#include "engine/compute.h"
#include "engine/engine.h"
#include "engine/fingerprint.h"
#include "engine/live_weights.h"
#include "engine/memory_plan.h"
#include "engine/model/generation_config.h"
#include "engine/model/model.h"
#include "engine/model/vector_config.h"
#include "engine/text/chat/chat_template.h"
#include "engine/text/tokenizer.h"
#include "kernels/device_turn.h"
#include "kernels/plan/plan_cache.h"

namespace sardine::vision {
class Processor;
}  // namespace sardine::vision

namespace sardine::engine {

class DrafterSource;
class Follower;
class ServedWeights;
class TowerSource;
struct ModelSource;
struct SpareMemory;

// How the operator wants requests to be read. They are for a front end, and change answers.
struct RequestPolicy {
  bool processed_logprobs = false;  // As in SamplingParams, for the tokens that are generated.
  bool auto_truncate = false;       // The default of `truncate`, for inputs that give vectors.
  Json template_arguments;          // Null, or an object with the defaults of a chat's arguments.
};

struct AdapterOption {
  std::string name;
  std::filesystem::path folder;
};

struct VisionOptions {
  bool enabled = true;
  std::optional<int32_t> max_tokens;  // As in ProcessorOptions.
  int64_t cache_bytes = 256 << 20;
};

struct RuntimeOptions {
  ComputeOptions compute;
  kernels::GroupPlace place;
  std::optional<int32_t> batch_tokens;  // By default, what suits the device.
  int32_t max_sequences = 64;
  std::optional<int32_t> context;
  bool context_is_cap = false;  // Whether a model whose own limit is lower keeps that.
  std::optional<int32_t> kv_tokens;
  bool prefix_cache = true;
  bool speculation = true;
  std::filesystem::path draft_model;  // In place of any draft head. Empty for none.
  int32_t draft_tokens = 0;           // That either proposes at each step. 0 for as many as pay.
  int32_t target_gap_ms = 0;  // Between a stream's tokens, while prompts are computed. 0 for none.
  std::vector<AdapterOption> adapters;
  int64_t adapter_room = 0;  // Bytes that the KV cache leaves free, for adapters that come later.
  VisionOptions vision;
  // For all use of the backend outside steps, once it is loaded. The default is for one thread.
  kernels::DeviceTurn take_turn = [](const std::function<void()>& work) { work(); };
  chat::ChatOptions chat;
  RequestPolicy policy;
  // Gives what changes whenever the program does. Only a GPU's fingerprint needs it.
  std::function<std::string()> build_id = [] { return ""; };
  bool identify = false;  // Whether to work out ModelInfo::identity.
  // Told how many bytes of the weights are loaded, a few times in each layer.
  std::function<void(int64_t done, int64_t total)> on_progress = [](int64_t, int64_t) {};
};

// What a front end needs to know of a loaded model.
struct ModelInfo {
  model::ModelConfig config;
  model::GenerationConfig generation;  // Its EOS ids include the tokenizer's.
  model::VectorConfig vectors;
  RequestPolicy policy;
  int64_t parameters = 0;
  DType dtype = DType::kF32;  // Of most of the plain weights.
  std::string
      format;  // Of most of those that are stored quantized, such as "q4_k". Empty for none.
  kernels::Quantization quantization = kernels::Quantization::kNone;
  kernels::Quantization held = kernels::Quantization::kNone;  // That, or a CPU's int16 for none.
  // How its adapters and its vision tower are held, which --quantize leaves alone.
  kernels::Quantization side_weights = kernels::Quantization::kNone;
  DType kv_dtype = DType::kScaled16;
  std::string backend;
  int threads = 0;  // That compute on the CPU.
  MemoryPlan memory;
  std::string_view drafter;  // "draft head", "draft model", or empty.
  // Changes whenever an answer's bits may: with the model's files, the settings and the version of
  // the arithmetic, and on a GPU with the device and the build. The kind of CPU, batching, cache
  // sizes and threads are not in it, since they change no bit. It is that of the first weights: see
  // LiveWeights for later ones.
  std::string fingerprint;
  ModelIdentity identity;  // If the options ask for it.
  // Null if it sees no pictures. `why_no_pictures` then goes on from "the model", for an error.
  const vision::Processor* pictures = nullptr;
  std::string why_no_pictures = "has no vision tower that is supported";

  // How most of the weights are held.
  std::string_view WeightType() const {
    if (!format.empty()) return format;
    return quantization == kernels::Quantization::kNone ? kernels::NameOf(dtype)
                                                        : kernels::NameOf(quantization);
  }

  // That the model's files allow.
  int64_t LongestSequence() const {
    return config.generates() ? config.context : vectors.max_tokens;
  }
};

// A model, loaded onto a backend that has passed its self-check, with its tokenizer.
class Runtime {
 public:
  // Open reads no weight, and a runtime is of no use before Load, which shares the memory out among
  // all the models. `plans` must outlive it. `names`, one for each, are for errors.
  static absl::StatusOr<std::unique_ptr<Runtime>> Open(const std::filesystem::path& path,
                                                       const RuntimeOptions& options,
                                                       kernels::plan::PlanCache& plans,
                                                       const FileOpener& open = File::Open);
  static absl::Status Load(std::span<Runtime* const> runtimes, std::span<const std::string> names);

  // Refuses a model that could not load, or not fit by itself. `open` may give remote files.
  static absl::Status Check(const std::filesystem::path& path, RuntimeOptions options,
                            const FileOpener& open);

  ~Runtime();

  // Between Open and Load, for a model that has a place in a group. All its ranks call it, and then
  // load together. `link` must outlive the runtime.
  absl::Status Join(group::SocketLink& link);

  const ModelInfo& info() const { return info_; }
  const text::Tokenizer& tokenizer() const { return *tokenizer_; }
  const chat::ChatTemplate& chat() const { return *chat_; }
  LiveWeights* weights();
  Device device() const { return compute_.device; }

  // For one Engine, which the runtime must outlive.
  EngineOptions engine_options() const;
  StepModel step_model();
  // In place of that engine, on a rank other than 0. `steps` must run step_model().
  std::unique_ptr<Follower> Follow(StepModel steps, StepTurns turns);

 private:
  Runtime(std::filesystem::path path, RuntimeOptions options, kernels::plan::PlanCache& plans);

  absl::Status OpenModel();
  absl::Status OpenDrafter();
  absl::Status OpenAdapters();
  absl::Status OpenTower();
  void GiveUpTower(const absl::Status& why);
  void ReserveForReordering(int64_t inputs);
  int32_t WholeChunk() const;
  model::ModelLimits Limits() const;
  MemoryNeeds Needs() const;
  absl::StatusOr<MemoryPlan> PlanWithDrafter(int64_t available_bytes);
  absl::StatusOr<MemoryPlan> Plan(int64_t available_bytes);
  absl::Status LoadModel(int64_t available_bytes, const std::shared_ptr<SpareMemory>& spare);

  const std::filesystem::path path_;
  RuntimeOptions options_;
  ModelInfo info_;
  std::unique_ptr<text::Tokenizer> tokenizer_;
  std::unique_ptr<chat::ChatTemplate> chat_;
  std::unique_ptr<vision::Processor> processor_;
  kernels::plan::PlanCache& plans_;
  Compute compute_;
  group::Peers peers_;
  int32_t state_blocks_ = 0;  // The most that any rank needs.
  int32_t batch_tokens_ = 0;
  int64_t weight_bytes_ = 0;
  int64_t adapter_bytes_ = 0;
  int32_t drafter_context_ = 0;
  // These four last until the weights are loaded. There need be no drafter and no tower.
  std::unique_ptr<ModelSource> source_;
  std::vector<model::Site> sites_;
  std::unique_ptr<DrafterSource> drafter_source_;
  std::unique_ptr<TowerSource> tower_source_;
  std::unique_ptr<ServedWeights> weights_;
  std::unique_ptr<LiveWeights> leading_;  // The same, for the leader of a group.
};

}  // namespace sardine::engine
