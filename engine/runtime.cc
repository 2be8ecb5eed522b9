#include "engine/runtime.h"

#include <algorithm>
#include <limits>

#include "base/error_details.h"
#include "base/file.h"
#include "base/status.h"
#include "engine/drafter_source.h"
#include "engine/follower.h"
#include "engine/leader.h"
#include "engine/model/weight_survey.h"
#include "engine/model_source.h"
#include "engine/node_reads.h"
#include "engine/served_weights.h"
#include "kernels/cuda/gather_limits.h"

namespace sardine::engine {
namespace {

constexpr std::string_view kDraftHead = "draft head";

// What later weights and adapters may take of the memory that the plans leave. On the host,
// requests may hold half of that, and the server needs room for what it cannot refuse.
int64_t SpareOf(int64_t left, Device device) {
  constexpr int64_t kUnrefusableBytes = int64_t{3} << 29;
  return device == Device::kCuda ? left : std::max(left / 2 - kUnrefusableBytes, left / 16);
}

// Whether a CPU multiplies unquantized weights in int16. A reranker's scores would move by more
// than the 0.001 that they are held to.
bool TakesInt16(const ComputeOptions& options, const model::VectorConfig& vectors) {
  return options.kv_dtype != DType::kF32 && options.dtype != DType::kF32 &&
         vectors.use != model::VectorConfig::Use::kReranking;
}

// Some names are not a request's to set, and as defaults they would fail every chat.
absl::Status CheckDefaultArguments(const chat::ChatTemplate& chat, const Json& arguments) {
  if (arguments.size() == 0) return absl::OkStatus();
  const ErrorDetails fault = DetailsOf(
      chat.Render({.messages = {{"user", "a"}}, .arguments = arguments}, nullptr).status());
  if (!fault.at_fault || !fault.at_fault->IsIn("template_arguments")) return absl::OkStatus();
  return Invalid(fault.Message({{"template_arguments", "default-chat-template-kwargs"}}));
}

}  // namespace

Runtime::Runtime(std::filesystem::path path, RuntimeOptions options,
                 kernels::plan::PlanCache& plans)
    : path_(std::move(path)), options_(std::move(options)), plans_(plans) {}

Runtime::~Runtime() = default;

absl::Status Runtime::Load(std::span<Runtime* const> runtimes, std::span<const std::string> names) {
  for (const Device device : {Device::kCpu, Device::kCuda}) {
    std::vector<MemoryNeeds> needs;
    int64_t left = std::numeric_limits<int64_t>::max();
    int64_t reserves = 0;
    std::vector<std::string> own_names;
    for (size_t i = 0; i < runtimes.size(); ++i) {
      const Runtime* runtime = runtimes[i];
      if (runtime->device() != device) continue;
      own_names.push_back(names[i]);
      needs.push_back(runtime->Needs());
      left = std::min(left, runtime->compute_.device_bytes);
      reserves += runtime->compute_.reserve_bytes;
    }
    left -= reserves;
    const auto spare = std::make_shared<SpareMemory>();
    if (needs.size() > 1) RETURN_IF_ERROR(CheckFitTogether(needs, own_names, left));
    for (size_t i = 0; i < runtimes.size(); ++i) {
      if (runtimes[i]->device() != device) continue;
      const absl::Status status = runtimes[i]->LoadModel(ShareOfFirst(needs, left), spare);
      RETURN_IF_ERROR(runtimes.size() == 1 ? status
                                           : Annotate(status, Cat("model ", Quote(names[i]),
                                                                  ", beside the others")));
      left -= runtimes[i]->info_.memory.Bytes();
      needs.erase(needs.begin());
    }
    const std::scoped_lock lock(spare->mutex);
    spare->bytes += SpareOf(left, device);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Open(const std::filesystem::path& path,
                                                       const RuntimeOptions& options,
                                                       kernels::plan::PlanCache& plans,
                                                       const FileOpener& open) {
  std::unique_ptr<Runtime> runtime(new Runtime(path, options, plans));
  ASSIGN_OR_RETURN(runtime->source_, ModelSource::Open(path, open));
  ModelSource& source = *runtime->source_;
  source.config.place = options.place;
  runtime->info_ = {source.config, source.generation, source.vectors, options.policy};
  ASSIGN_OR_RETURN(runtime->chat_,
                   chat::ChatTemplate::Load(source.templates, *source.tokenizer, options.chat));
  if (source.vectors.pairs_by_template) {
    RETURN_IF_ERROR(Annotate(runtime->chat_->status(), "the reranker's pairs are chats"));
  }
  RETURN_IF_ERROR(CheckDefaultArguments(*runtime->chat_, options.policy.template_arguments));
  RETURN_IF_ERROR(runtime->OpenModel());
  RETURN_IF_ERROR(runtime->OpenDrafter());
  if (const absl::Status tower = runtime->OpenTower(); !tower.ok()) runtime->GiveUpTower(tower);
  RETURN_IF_ERROR(runtime->OpenAdapters());
  runtime->tokenizer_ = std::move(source.tokenizer);
  return runtime;
}

absl::Status Runtime::Check(const std::filesystem::path& path, RuntimeOptions options,
                            const FileOpener& open) {
  options.compute.on_fallback = [](const absl::Status& /*why*/) {};  // Open will say it again.
  options.compute.start_trial = nullptr;
  kernels::plan::PlanCache plans;
  ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, Open(path, options, plans, open));
  return runtime->Plan(runtime->compute_.device_bytes - runtime->compute_.reserve_bytes).status();
}

// What they must share to plan alike. The fingerprint covers the rest, once it is known.
absl::Status Runtime::Join(group::SocketLink& link) {
  peers_ = group::Peers(&link);
  const auto text = [](std::optional<int32_t> value) { return value ? Cat(*value) : "none"; };
  const std::pair<std::string_view, std::string> aspects[] = {
      {"their devices or gpu-paths", device() == Device::kCuda ? compute_.backend->Name() : "cpu"},
      {"their models", Cat(info_.config.family, " with ", info_.config.layers.size(), " layers")},
      {"max-batch-tokens", Cat(batch_tokens_)},
      {"max-seqs", Cat(options_.max_sequences)},
      {"max-model-len", text(options_.context)},
      {"kv-cache-tokens", text(options_.kv_tokens)},
      {"their drafters", Cat(info_.drafter, " of ", options_.draft_tokens, " tokens")},
      {"the number of adapters", Cat(options_.adapters.size())},
      {"pictures", info_.pictures != nullptr ? "seen" : "not seen"}};
  for (const auto& [name, value] : aspects) RETURN_IF_ERROR(peers_.CheckSame(name, value));
  for (const AdapterOption& adapter : options_.adapters) {
    RETURN_IF_ERROR(peers_.CheckSame("an adapter's name", adapter.name));
  }
  ASSIGN_OR_RETURN(state_blocks_, peers_.Most(Limits().layout.state_blocks));
  if (device() == Device::kCuda) compute_.reserve_bytes += kernels::gpu::kGroupReserveBytes;
  link.BeginStep();  // For its deadline.
  const absl::Status joined = compute_.backend->Join(link);
  link.EndStep();
  return joined;
}

absl::Status Runtime::OpenModel() {
  const model::ModelConfig& config = info_.config;
  model::Checkpoint& checkpoint = *source_->checkpoint;
  if (options_.context_is_cap && options_.context > info_.LongestSequence()) {
    options_.context = static_cast<int32_t>(info_.LongestSequence());
  }
  info_.quantization = options_.compute.quantization;
  checkpoint.ConvertTo(options_.compute.dtype);
  ASSIGN_OR_RETURN(const model::WeightSurvey as_asked,
                   model::SurveyWeights(config, checkpoint, info_.quantization));
  info_.format = checkpoint.MainFormat();
  RETURN_IF_ERROR(CheckMayQuantize(info_.quantization, info_.format));
  ASSIGN_OR_RETURN(compute_, StartCompute(options_.compute, config, checkpoint.MainType(),
                                          as_asked.counts.codings(), plans_));
  const bool on_gpu = device() == Device::kCuda;
  if (on_gpu) checkpoint.ConvertTo(compute_.backend->OperandType());
  const bool rounds = !on_gpu && TakesInt16(options_.compute, info_.vectors);
  info_.held =
      rounds ? std::max(info_.quantization, kernels::Quantization::kInt16) : info_.quantization;
  if (rounds) info_.side_weights = kernels::Quantization::kInt16;
  batch_tokens_ = options_.batch_tokens.value_or(on_gpu ? 2048 : 512);
  ASSIGN_OR_RETURN(model::WeightSurvey as_held,
                   model::SurveyWeights(config, checkpoint, info_.held));
  weight_bytes_ = as_held.counts.bytes();
  sites_ = std::move(as_held.sites);
  ReserveForReordering(as_held.counts.reordered_inputs());
  return absl::OkStatus();
}

// A GPU gathers such inputs, in 16 bits, in scratch that grows by doubling.
void Runtime::ReserveForReordering(int64_t inputs) {
  if (device() == Device::kCuda) compute_.reserve_bytes += inputs * Limits().batch_tokens * 2 * 2;
}

// A draft head that cannot be used does not stop its model from loading, unless it was asked for.
absl::Status Runtime::OpenDrafter() {
  const bool on_gpu = device() == Device::kCuda;
  const DrafterSource::Form form = {
      on_gpu ? compute_.backend->OperandType() : options_.compute.dtype, info_.held};
  if (!options_.draft_model.empty()) {
    if (!options_.speculation) return Invalid("draft-model cannot go with no-speculation");
    auto source = DrafterSource::OfModel(options_.draft_model, *source_, form);
    RETURN_IF_ERROR(Annotate(source.status(), "draft-model"));
    drafter_source_ = *std::move(source);
  } else if (options_.speculation) {
    auto source = DrafterSource::OfHead(*source_, form);
    if (source.ok()) {
      drafter_source_ = *std::move(source);
    } else if (options_.draft_tokens > 0) {
      return Annotate(source.status(), "draft-tokens");
    } else {
      info_.config.warnings.push_back(
          Cat("the draft head is not used: ", source.status().message()));
    }
  }
  if (drafter_source_ == nullptr) {
    if (options_.draft_tokens == 0) return absl::OkStatus();
    return Invalid("draft-tokens needs speculation, with a draft-model or a draft head");
  }
  info_.drafter = drafter_source_->is_head() ? kDraftHead : "draft model";
  drafter_context_ = static_cast<int32_t>(drafter_source_->context());
  ReserveForReordering(drafter_source_->reordered_inputs());
  return absl::OkStatus();
}

// So that a wrong one is found before the long load.
absl::Status Runtime::OpenAdapters() {
  const adapters::BaseModel base = {info_.config.names, sites_, source_->folder.empty()};
  adapter_bytes_ = options_.adapter_room;
  for (const auto& [name, folder] : options_.adapters) {
    const auto files = adapters::AdapterFiles::Open(folder, base);
    RETURN_IF_ERROR(Annotate(files.status(), Cat("adapter ", Quote(name))));
    adapter_bytes_ += files->most_bytes();
  }
  if (device() != Device::kCuda || adapter_bytes_ == 0) return absl::OkStatus();
  int64_t widest = 0;
  for (const model::Site& site : sites_) widest = std::max<int64_t>(widest, site.Held().size());
  compute_.reserve_bytes += kernels::gpu::AdapterScratchBytes(Limits().batch_tokens, widest);
  return absl::OkStatus();
}

absl::Status Runtime::OpenTower() {
  if (!options_.vision.enabled) info_.why_no_pictures = "is served with max-images 0";
  if (!options_.vision.enabled || source_->folder.empty() || !info_.config.generates()) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(processor_,
                   vision::Processor::Open(source_->folder, {options_.vision.max_tokens}));
  if (processor_ == nullptr) return absl::OkStatus();
  const bool exact = device() == Device::kCpu && info_.side_weights == kernels::Quantization::kNone;
  const int64_t context = options_.context.value_or(info_.LongestSequence());
  const vision::EncoderOptions options = {.quantization = info_.side_weights,
                                          .kv_dtype = exact ? DType::kF32 : DType::kScaled16,
                                          .hidden = info_.config.hidden,
                                          .context = static_cast<int32_t>(context),
                                          .cache_bytes = options_.vision.cache_bytes,
                                          .take_turn = options_.take_turn};
  ASSIGN_OR_RETURN(tower_source_,
                   TowerSource::Survey(*source_, *processor_, *compute_.backend, options));
  info_.pictures = processor_.get();
  return absl::OkStatus();
}

// A tower that cannot be used leaves its model to serve text, and pictures are refused.
void Runtime::GiveUpTower(const absl::Status& why) {
  tower_source_.reset();
  info_.pictures = nullptr;
  info_.why_no_pictures = Cat("cannot use its vision tower: ", why.message());
  info_.config.warnings.push_back(Cat("pictures will be refused: ", why.message()));
}

int32_t Runtime::WholeChunk() const {
  return info_.pictures != nullptr && info_.config.opens_insets() ? info_.pictures->MostViewTokens()
                                                                  : 0;
}

// All but the KV pages.
model::ModelLimits Runtime::Limits() const {
  const bool on_gpu = device() == Device::kCuda;
  model::ModelLimits limits = {.batch_tokens = batch_tokens_ + WholeChunk(),
                               .kv_dtype = options_.compute.kv_dtype,
                               .sequences = options_.max_sequences,
                               .keeps_hidden = info_.drafter == kDraftHead,
                               .insets = info_.pictures != nullptr,
                               .has_pool = false};
  if (on_gpu) limits.logit_rows = 256;
  const int64_t longest = info_.LongestSequence();
  const int64_t context = std::min<int64_t>(options_.context.value_or(longest), longest);
  limits.layout = model::CacheLayoutOf(info_.config, context);
  limits.layout.state_blocks =
      std::max(state_blocks_, model::Model::StateBlocks(info_.config, limits, *compute_.backend));
  if (!info_.config.encoder) return limits;
  limits.batch_tokens = std::max(limits.batch_tokens, static_cast<int>(context));
  // Nothing is kept, so only speed is a reason to round keys and values.
  const bool faster =
      limits.kv_dtype == DType::kScaled16 && info_.held != kernels::Quantization::kNone;
  if (!on_gpu && !faster) limits.kv_dtype = DType::kF32;
  return limits;
}

// All but the bytes that are available.
MemoryNeeds Runtime::Needs() const {
  const model::ModelConfig& config = info_.config;
  const kernels::Backend& backend = *compute_.backend;
  const model::ModelLimits limits = Limits();
  MemoryNeeds needs = {
      .weight_bytes = weight_bytes_,
      .activation_bytes = model::Model::ActivationBytes(config, limits, backend),
      .page_bytes = config.encoder ? 0 : model::Model::KvPageBytes(config, limits, backend),
      .model_context = info_.LongestSequence(),
      .max_sequences = options_.max_sequences,
      .context = options_.context,
      .kv_tokens = options_.kv_tokens,
      .on_gpu = device() == Device::kCuda,
      .layout = limits.layout,
      .adapter_bytes = adapter_bytes_,
      .whole_chunk = WholeChunk()};
  if (tower_source_ != nullptr && peers_.leads()) {
    needs.weight_bytes += tower_source_->needs().weight_bytes;
    needs.activation_bytes += tower_source_->needs().work_bytes;
  }
  if (drafter_source_ != nullptr) drafter_source_->AddNeeds(limits, backend, needs);
  return needs;
}

// A draft head gives way where it would not fit, or would shorten the context.
absl::StatusOr<MemoryPlan> Runtime::PlanWithDrafter(int64_t available_bytes) {
  const auto plan = [&] {
    MemoryNeeds needs = Needs();
    needs.available_bytes = available_bytes;
    return PlanMemory(needs, peers_);
  };
  absl::StatusOr<MemoryPlan> with_drafter = plan();
  if (info_.drafter != kDraftHead || options_.draft_tokens > 0) return with_drafter;
  std::unique_ptr<DrafterSource> head = std::move(drafter_source_);
  absl::StatusOr<MemoryPlan> alone = plan();
  if (with_drafter.ok() && alone.ok() && with_drafter->context == alone->context) {
    drafter_source_ = std::move(head);
    return with_drafter;
  }
  info_.drafter = "";
  drafter_context_ = 0;
  info_.config.warnings.emplace_back("the draft head is not used: there is not enough memory");
  return alone;
}

// A tower gives way where the model would not fit with it.
absl::StatusOr<MemoryPlan> Runtime::Plan(int64_t available_bytes) {
  absl::StatusOr<MemoryPlan> plan = PlanWithDrafter(available_bytes);
  if (plan.ok() || tower_source_ == nullptr) return plan;
  GiveUpTower(plan.status());
  return PlanWithDrafter(available_bytes);
}

absl::Status Runtime::LoadModel(int64_t available_bytes,
                                const std::shared_ptr<SpareMemory>& spare) {
  ASSIGN_OR_RETURN(info_.memory, Plan(available_bytes));
  model::ModelLimits limits = Limits();
  limits.kv_pages = info_.memory.kv_pages;
  kernels::Backend& backend = *compute_.backend;
  info_.backend = backend.Name();
  info_.threads = device() == Device::kCuda ? 0 : options_.compute.threads;
  info_.dtype = source_->checkpoint->MainType();
  info_.kv_dtype = limits.kv_dtype;

  std::unique_ptr<drafters::Drafter> drafter;
  if (const std::unique_ptr<DrafterSource> own = std::move(drafter_source_)) {
    ASSIGN_OR_RETURN(drafter, own->Load(limits, backend));
    // Each rank drafts for itself. A head is in the model's own files, on its one node.
    if (peers_.link() != nullptr && !own->is_head()) {
      ASSIGN_OR_RETURN(const std::string digest, DigestOnNode(own->checkpoint().table(), peers_));
      RETURN_IF_ERROR(peers_.CheckSame("their draft models", FingerprintWith("", digest)));
    }
  }
  if (tower_source_ != nullptr) {
    vision::EncoderOptions planned = tower_source_->options();
    planned.context = info_.memory.context;
    ASSIGN_OR_RETURN(tower_source_, TowerSource::Survey(*source_, *processor_, backend, planned));
  }
  Candidate first = {std::move(source_), std::move(tower_source_), weight_bytes_};
  weights_ = std::make_unique<ServedWeights>(
      VersionLoader({options_, info_, *tokenizer_, chat_->source(), backend, device(), peers_},
                    limits, first, std::move(sites_)),
      first, adapter_bytes_, spare);
  const auto on_bytes = [&](int64_t done) {
    if (done < weight_bytes_) options_.on_progress(done, weight_bytes_);
  };
  ASSIGN_OR_RETURN(const Version* version,
                   weights_->Start(std::move(first), path_, std::move(drafter), on_bytes));
  options_.on_progress(weight_bytes_, weight_bytes_);
  info_.parameters = version->parameters;
  info_.fingerprint = version->fingerprint;
  info_.identity = version->identity;
  for (const auto& [name, folder] : options_.adapters) {
    RETURN_IF_ERROR(Annotate(weights_->LoadAdapter(name, folder, /*replace=*/false),
                             Cat("adapter ", Quote(name))));
  }
  if (peers_.link() != nullptr && peers_.leads()) leading_ = LeadChanges(*weights_, *peers_.link());
  return absl::OkStatus();
}

LiveWeights* Runtime::weights() { return leading_ != nullptr ? leading_.get() : weights_.get(); }

EngineOptions Runtime::engine_options() const {
  return {.scheduler = {.pages = info_.memory.kv_pages,
                        .max_sequences = options_.max_sequences,
                        .prefix_cache = options_.prefix_cache,
                        .speculation = options_.speculation,
                        .target_gap = options_.target_gap_ms / 1e3,
                        .short_context = info_.config.ShortContext(),
                        .layout = Limits().layout,
                        .proposer_context = drafter_context_,
                        .proposer_lags = info_.drafter != kDraftHead,
                        .proposal_size = options_.draft_tokens,
                        .whole_insets = WholeChunk() > 0},
          .batch_tokens = batch_tokens_,
          .vocabulary = std::min(info_.config.vocabulary, tokenizer_->size()),
          // The pause between two steps, about 0.1 ms, is lost in one this long.
          .longest_overlapped = 0.025};
}

StepModel Runtime::step_model() {
  StepModel own = {std::bind_front(&ServedWeights::StartStep, weights_.get()),
                   std::bind_front(&ServedWeights::RunsAhead, weights_.get())};
  if (leading_ == nullptr) return own;
  return LeadSteps(std::move(own), info_.config.hidden, *peers_.link());
}

std::unique_ptr<Follower> Runtime::Follow(StepModel steps, StepTurns turns) {
  const group::InsetShape insets = {info_.config.hidden, info_.config.inset_depth,
                                    info_.memory.context};
  return std::make_unique<Follower>(*weights_, insets, std::move(steps), std::move(turns),
                                    *peers_.link());
}

}  // namespace sardine::engine
