#include "engine/drafter_source.h"

#include <algorithm>

#include "base/status.h"
#include "engine/model/weight_survey.h"
#include "engine/same_model.h"

namespace sardine::engine {
namespace {

// All its layers have the target's first page table.
model::ModelLimits LimitsOfDrafter(const model::ModelLimits& target) {
  return {.batch_tokens = target.batch_tokens,
          .kv_pages = target.kv_pages * target.layout.BlocksPerPage(),
          .kv_dtype = target.kv_dtype,
          .logit_rows = target.logit_rows,
          .sequences = 1,
          .has_pool = false};
}

absl::Status CheckKeepsAll(const model::ModelConfig& target) {
  if (model::CacheLayoutOf(target, target.context).groups[0].blocks > 0) return absl::OkStatus();
  return Unsupported("it cannot draft for a model in which every layer has a sliding window");
}

int32_t TokensOf(const ModelSource& source) {
  return std::min(source.config.vocabulary, source.tokenizer->size());
}

}  // namespace

DrafterSource::DrafterSource(model::ModelConfig config, const ModelSource& files, Form form,
                             int32_t vocabulary)
    : config_(std::move(config)),
      files_config_(files.config),
      checkpoint_(*files.checkpoint),
      quantization_(form.quantization),
      vocabulary_(vocabulary) {
  checkpoint_.ConvertTo(form.dtype);
}

absl::StatusOr<std::unique_ptr<DrafterSource>> DrafterSource::OfModel(
    const std::filesystem::path& path, const ModelSource& target, Form form) {
  if (!target.config.generates())
    return Invalid("the model that it is to draft for does not generate");
  RETURN_IF_ERROR(CheckKeepsAll(target.config));
  ASSIGN_OR_RETURN(const std::unique_ptr<ModelSource> own, ModelSource::Open(path));
  if (!own->config.generates()) return Invalid("it does not generate");
  if (std::ranges::any_of(own->config.layers, &model::LayerConfig::recurrent)) {
    return Unsupported("a draft model with recurrent layers is not supported");
  }
  RETURN_IF_ERROR(CheckSameTokens(*own->tokenizer, *target.tokenizer));
  std::unique_ptr<DrafterSource> source(
      new DrafterSource(own->config, *own, form, std::min(TokensOf(*own), TokensOf(target))));
  RETURN_IF_ERROR(source->Survey());
  return source;
}

absl::StatusOr<std::unique_ptr<DrafterSource>> DrafterSource::OfHead(const ModelSource& target,
                                                                     Form form) {
  std::optional<model::ModelConfig> head = model::FindDraftHead(target.config, *target.checkpoint);
  if (!head) return nullptr;
  if (target.config.place.stages > 1) {
    return Unsupported("it needs the first layer and the last on one stage");
  }
  RETURN_IF_ERROR(CheckKeepsAll(target.config));
  std::unique_ptr<DrafterSource> source(
      new DrafterSource(*std::move(head), target, form, TokensOf(target)));
  RETURN_IF_ERROR(source->Survey());
  return source;
}

absl::Status DrafterSource::Survey() {
  model::CountingStore store;
  RETURN_IF_ERROR(LoadInto(store, /*max_rows=*/1).status());
  weight_bytes_ = store.bytes();
  reordered_inputs_ = store.reordered_inputs();
  return absl::OkStatus();
}

absl::StatusOr<model::ModelWeights> DrafterSource::LoadInto(kernels::WeightStore& store,
                                                            int max_rows) {
  const auto load = is_head() ? model::LoadDraftHead : model::LoadWeights;
  return load(files_config_, max_rows, checkpoint_, store, quantization_);
}

void DrafterSource::AddNeeds(const model::ModelLimits& limits, const kernels::Backend& backend,
                             MemoryNeeds& needs) const {
  const model::ModelLimits own = LimitsOfDrafter(limits);
  needs.weight_bytes += weight_bytes_;
  needs.activation_bytes += model::Model::ActivationBytes(config_, own, backend);
  if (is_head()) {
    needs.activation_bytes +=
        int64_t{2} * own.batch_tokens * config_.hidden * SizeOf(backend.OperandType());
  }
  needs.page_bytes +=
      model::Model::KvPageBytes(config_, own, backend) * limits.layout.BlocksPerPage();
}

absl::StatusOr<std::unique_ptr<drafters::Drafter>> DrafterSource::Load(
    const model::ModelLimits& limits, kernels::Backend& backend) {
  const model::ModelLimits own = LimitsOfDrafter(limits);
  ASSIGN_OR_RETURN(model::ModelWeights weights, LoadInto(backend, own.batch_tokens));
  ASSIGN_OR_RETURN(std::unique_ptr<model::Model> model,
                   model::Model::Create(config_, std::move(weights), own, backend));
  if (is_head()) return drafters::MakeHeadDrafter(std::move(model), vocabulary_, backend);
  return drafters::MakeModelDrafter(std::move(model), own.batch_tokens, vocabulary_);
}

}  // namespace sardine::engine
