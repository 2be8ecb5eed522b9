#include "engine/version_loader.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "engine/model/weight_survey.h"
#include "engine/node_reads.h"
#include "engine/same_model.h"
#include "engine/turn_store.h"

namespace sardine::engine {
namespace {

// So that the adapters that are loaded fit the new weights.
bool HaveSameSites(std::span<const model::Site> own, std::span<const model::Site> served) {
  return std::ranges::equal(own, served, [](const model::Site& a, const model::Site& b) {
    return a.inputs == b.inputs && a.gated == b.gated &&
           std::ranges::equal(a.modules, b.modules, {}, &model::Tensors::Part::rows,
                              &model::Tensors::Part::rows);
  });
}

bool HasTokenizer(const std::filesystem::path& folder) {
  return Exists(folder / "tokenizer.json") || Exists(folder / "vocab.txt") ||
         Exists(folder / "vocab.json");
}

}  // namespace

Version::~Version() {
  pictures.reset();
  take_turn([this] { model.reset(); });
}

VersionLoader::VersionLoader(Served served, model::ModelLimits limits, const Candidate& first,
                             std::vector<model::Site> sites)
    : served_(served),
      limits_(std::move(limits)),
      base_{first.source->config.names, std::move(sites), first.source->folder.empty()},
      text_digest_(TextFilesDigest(*first.source)),
      templates_(first.source->templates.value_or(text::TemplateSources())) {
  if (first.tower == nullptr) return;
  tower_ = first.tower->options();
  tower_shape_ = first.tower->needs().shape;
}

std::optional<DType> VersionLoader::OperandType() const {
  if (served_.device == Device::kCuda) return served_.backend.OperandType();
  return served_.options.compute.dtype;
}

absl::Status VersionLoader::CheckTemplates(const absl::StatusOr<text::TemplateSources>& own) const {
  if (!served_.options.chat.template_file.empty() || !served_.info.config.generates()) {
    return absl::OkStatus();
  }
  return own.ok() ? CheckSameTemplates(*own, templates_) : own.status();
}

// The server keeps its tokenizer and its defaults, so those that come with the weights must agree.
absl::Status VersionLoader::CheckText(const ModelSource& source, bool same_files) const {
  const std::filesystem::path& folder = source.folder;
  const auto has = [&](const char* name) {
    return same_files || folder.empty() || Exists(folder / name);
  };
  if (has("generation_config.json")) {
    RETURN_IF_ERROR(CheckSameGeneration(source.generation, served_.info.generation));
  }
  if (has("modules.json")) RETURN_IF_ERROR(CheckSameVectors(source.vectors, served_.info.vectors));
  if (!same_files || source.templates.ok()) RETURN_IF_ERROR(CheckTemplates(source.templates));
  if (same_files) return absl::OkStatus();
  if (source.tokenizer != nullptr) return CheckSameTokens(*source.tokenizer, served_.tokenizer);
  if (!HasTokenizer(folder)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto tokenizer, text::Tokenizer::Load(folder));
  if (tokenizer->size() == served_.tokenizer.size()) {
    return CheckSameTokens(*tokenizer, served_.tokenizer);
  }
  return Invalid("its tokenizer has ", tokenizer->size(), " tokens, and the model's ",
                 served_.tokenizer.size());
}

absl::Status VersionLoader::SurveyTower(Candidate& candidate) const {
  const vision::Processor& served = *served_.info.pictures;
  const auto own =
      vision::Processor::Open(candidate.source->folder, {served_.options.vision.max_tokens});
  if (own.ok() && *own != nullptr && (*own)->Settings() != served.Settings()) {
    return Invalid("it differs from the model that is served in its processor of pictures");
  }
  ASSIGN_OR_RETURN(candidate.tower, TowerSource::Survey(*candidate.source, served, served_.backend,
                                                        tower_.value_or(vision::EncoderOptions())));
  if (candidate.tower->needs().shape == tower_shape_) return absl::OkStatus();
  return Invalid("it differs from the model that is served in its vision tower");
}

absl::StatusOr<Candidate> VersionLoader::Open(const std::filesystem::path& path) const {
  const ModelInfo& info = served_.info;
  Candidate candidate;
  ASSIGN_OR_RETURN(candidate.source, ModelSource::OpenWeights(path));
  ModelSource& source = *candidate.source;
  source.config.place = info.config.place;
  const auto in_path = [&](const absl::Status& status) { return Annotate(status, path.string()); };
  if (source.folder.empty() != base_.gguf) {
    return in_path(Invalid("it must be ", base_.gguf ? "a GGUF file" : "a folder",
                           ", like the model that is served"));
  }
  RETURN_IF_ERROR(in_path(CheckSameConfig(source.config, info.config)));
  const bool same_files = TextFilesDigest(source) == text_digest_;
  RETURN_IF_ERROR(in_path(CheckText(source, same_files)));
  if (!same_files) candidate.borrowed = text_digest_;

  source.checkpoint->ConvertTo(OperandType());
  ASSIGN_OR_RETURN(const model::WeightSurvey survey,
                   model::SurveyWeights(source.config, *source.checkpoint, info.held));
  if (!HaveSameSites(survey.sites, base_.sites)) {
    return in_path(Invalid("its modules are not divided like those of the model that is served"));
  }
  RETURN_IF_ERROR(in_path(CheckMayQuantize(info.quantization, source.checkpoint->MainFormat())));
  candidate.weight_bytes = survey.counts.bytes();
  if (tower_) RETURN_IF_ERROR(in_path(SurveyTower(candidate)));
  return candidate;
}

int64_t VersionLoader::BytesOf(const Candidate& candidate) const {
  const vision::EncoderNeeds tower = candidate.tower != nullptr && served_.peers.leads()
                                         ? candidate.tower->needs()
                                         : vision::EncoderNeeds();
  return candidate.weight_bytes + tower.weight_bytes + tower.work_bytes +
         model::Model::ActivationBytes(served_.info.config, limits_, served_.backend);
}

absl::Status VersionLoader::ReadThrough(const Candidate& candidate) const {
  return (candidate.tower != nullptr ? candidate.tower->checkpoint()
                                     : *candidate.source->checkpoint)
      .table()
      .CheckTaken(ReadShareOf(served_.peers));
}

// What follows the pooling. Gives the digests of any other checkpoints that it is in.
absl::StatusOr<std::string> VersionLoader::LoadStages(ModelSource& source,
                                                      kernels::WeightStore& store,
                                                      model::ModelWeights& weights,
                                                      Version& version) const {
  const model::VectorConfig& vectors = served_.info.vectors;
  if (!vectors.logits_of.empty()) {
    RETURN_IF_ERROR(
        model::LoadLogitsOf(vectors.logits_of, source.config, *source.checkpoint, store, weights));
  }
  std::string digests;
  for (const model::VectorConfig::Dense& dense : vectors.dense) {
    if (dense.folder.empty()) {
      RETURN_IF_ERROR(model::LoadDense(dense, *source.checkpoint, store, weights));
      continue;
    }
    ASSIGN_OR_RETURN(model::Checkpoint own, model::Checkpoint::Open(source.folder / dense.folder));
    own.ConvertTo(OperandType());
    RETURN_IF_ERROR(model::LoadDense(dense, own, store, weights));
    ASSIGN_OR_RETURN(const std::string digest, own.table().Digest());
    digests += digest;
    version.parameters += own.Parameters();
  }
  return digests;
}

// Gives what LoadStages does.
absl::StatusOr<std::string> VersionLoader::LoadOwnShare(
    Candidate& candidate, Version& version, std::function<void(int64_t)> on_bytes) const {
  const ModelInfo& info = served_.info;
  ModelSource& source = *candidate.source;
  model::Checkpoint& checkpoint = *source.checkpoint;
  TurnStore in_turns(served_.backend, version.take_turn);
  model::CountingStore store(&in_turns, std::move(on_bytes));
  ASSIGN_OR_RETURN(
      model::ModelWeights weights,
      model::LoadWeights(source.config, limits_.batch_tokens, checkpoint, store, info.held));
  ASSIGN_OR_RETURN(std::string others, LoadStages(source, in_turns, weights, version));
  if (candidate.tower != nullptr && served_.peers.leads()) {
    ASSIGN_OR_RETURN(version.pictures, candidate.tower->Load(in_turns));
  }
  version.parameters += candidate.tower != nullptr ? candidate.tower->checkpoint().Parameters()
                                                   : checkpoint.Parameters();
  absl::StatusOr<std::unique_ptr<model::Model>> model;
  version.take_turn([&] {
    model = model::Model::Create(info.config, std::move(weights), limits_, served_.backend,
                                 info.vectors);
  });
  ASSIGN_OR_RETURN(version.model, std::move(model));
  return others;
}

absl::StatusOr<std::unique_ptr<Version>> VersionLoader::Load(
    Candidate candidate, std::function<void(int64_t)> on_bytes) const {
  const group::Peers& peers = served_.peers;
  auto version = std::make_unique<Version>(served_.options.take_turn);
  absl::StatusOr<std::string> others = LoadOwnShare(candidate, *version, std::move(on_bytes));
  RETURN_IF_ERROR(peers.AllSucceed(others.status()));
  ASSIGN_OR_RETURN(const std::string digest,
                   DigestOnNode(candidate.source->checkpoint->table(), peers));
  if (candidate.tower != nullptr) {
    ASSIGN_OR_RETURN(const std::string tower, candidate.tower->Digest(peers));
    *others += tower;
  }
  const LoadedModel loaded = {*candidate.source, served_.options, served_.info,
                              served_.chat_source};
  version->fingerprint = Fingerprint(loaded, digest + *others + candidate.borrowed);
  RETURN_IF_ERROR(
      peers.CheckSame("their weights, or in settings that change answers", version->fingerprint));
  const absl::StatusOr<ModelIdentity> identity =
      served_.options.identify ? Identify(loaded) : ModelIdentity();
  RETURN_IF_ERROR(peers.AllSucceed(identity.status()));
  version->identity = *identity;
  return version;
}

}  // namespace sardine::engine
