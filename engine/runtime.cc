#include "engine/runtime.h"

#include <algorithm>
#include <limits>

#include "engine/files/file.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

absl::Status ReadConfigs(const std::filesystem::path& folder, ModelFacts& facts) {
  ASSIGN_OR_RETURN(const Json model, Json::Load(folder / "config.json"));
  ASSIGN_OR_RETURN(const Json generation, Json::LoadIfPresent(folder / "generation_config.json"));
  ASSIGN_OR_RETURN(facts.config, ReadModelConfig(model));
  ASSIGN_OR_RETURN(facts.generation, ReadGenerationConfig(generation, model));
  return absl::OkStatus();
}

std::string Fingerprint(const std::filesystem::path& folder, const ModelFacts& facts,
                        uint64_t weights_digest, const std::string& build_id) {
  const std::hash<std::string> hash;
  std::string all = Cat(build_id, "/", facts.backend, "/", NameOf(facts.dtype), "/",
                        NameOf(facts.kv_dtype), "/", weights_digest);
  for (const char* name : {"config.json", "generation_config.json", "tokenizer.json",
                           "tokenizer_config.json", "special_tokens_map.json"}) {
    const auto text = ReadFile(folder / name, std::numeric_limits<int32_t>::max());
    all += Cat("/", text.ok() ? hash(*text) : 0);
  }
  return Cat("fp_", absl::Hex(hash(all), absl::kZeroPad16));
}

}  // namespace

absl::Status CheckModelSupported(const std::filesystem::path& folder) {
  ModelFacts facts;
  RETURN_IF_ERROR(ReadConfigs(folder, facts));
  return Tokenizer::Load(folder).status();
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Load(const std::filesystem::path& folder,
                                                       const RuntimeOptions& options,
                                                       PlanCache& plans) {
  std::unique_ptr<Runtime> runtime(new Runtime(options, plans));
  RETURN_IF_ERROR(ReadConfigs(folder, runtime->facts_));
  ASSIGN_OR_RETURN(runtime->tokenizer_, Tokenizer::Load(folder));
  ASSIGN_OR_RETURN(runtime->chat_, ChatTemplate::Load(folder, *runtime->tokenizer_, options.chat));
  std::vector<int32_t>& eos_ids = runtime->facts_.generation.eos_ids;
  const std::optional<int32_t> eos = runtime->tokenizer_->eos_id();
  if (eos && std::find(eos_ids.begin(), eos_ids.end(), *eos) == eos_ids.end()) {
    eos_ids.push_back(*eos);
  }
  RETURN_IF_ERROR(runtime->LoadModel(folder));
  return runtime;
}

absl::Status Runtime::LoadModel(const std::filesystem::path& folder) {
  const ModelConfig& config = facts_.config;
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(folder, options_.compute.dtype));
  ASSIGN_OR_RETURN(compute_, StartCompute(options_.compute, config, checkpoint.MainType(), plans_));
  Backend& backend = *compute_.backend;
  const bool on_gpu = compute_.device == Device::kCuda;
  ModelLimits limits = {.batch_tokens = options_.batch_tokens.value_or(on_gpu ? 2048 : 512),
                          .kv_dtype = options_.compute.kv_dtype};
  if (on_gpu) {
    checkpoint.ConvertTo(backend.OperandType());
    limits.logit_rows = 256;
  }
  const MemoryNeeds needs = {
      .weight_bytes = checkpoint.Bytes(),
      .activation_bytes = Model::ActivationBytes(config, limits, backend.OperandType()),
      .page_bytes = backend.KvPageBytes(Model::KvShapeOf(config, limits.kv_dtype)),
      .model_context = config.rope.context,
      .available_bytes = compute_.available_bytes,
      .max_sequences = options_.max_sequences,
      .context = options_.context,
      .kv_tokens = options_.kv_tokens,
      .on_gpu = on_gpu};
  ASSIGN_OR_RETURN(facts_.memory, PlanMemory(needs));
  limits.kv_pages = facts_.memory.kv_pages;
  ASSIGN_OR_RETURN(ModelWeights weights, LoadWeights(config, checkpoint, backend));
  ASSIGN_OR_RETURN(decoder_, Model::Create(config, std::move(weights), limits, backend));

  batch_tokens_ = limits.batch_tokens;
  facts_.backend = backend.Name();
  facts_.threads = on_gpu ? 0 : options_.compute.threads;
  facts_.parameters = checkpoint.Parameters();
  facts_.dtype = checkpoint.MainType();
  facts_.kv_dtype = limits.kv_dtype;
  facts_.fingerprint = Fingerprint(folder, facts_, checkpoint.Digest(), options_.build_id);
  return absl::OkStatus();
}

EngineOptions Runtime::engine_options() const {
  return {.scheduler = {facts_.memory.kv_pages, options_.max_sequences, options_.prefix_cache},
          .batch_tokens = batch_tokens_,
          .vocabulary = std::min(facts_.config.vocabulary, tokenizer_->size())};
}

Executor::Forward Runtime::forward() { return std::bind_front(&Model::Forward, decoder_.get()); }

}  // namespace sardine
