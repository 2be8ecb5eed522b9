#include "engine/model_source.h"

#include <algorithm>
#include <set>

#include "base/gguf_names.h"
#include "base/status.h"
#include "engine/model/families/families.h"
#include "engine/model/formats/gguf_file.h"
#include "engine/model/weights.h"
#include "engine/text/gguf_tokenizer.h"

namespace sardine::engine {
namespace {

// Pooling over more than the last token needs a decoder's whole sequence in one step.
void SuitPooling(ModelSource& source) {
  if (source.vectors.over == model::VectorConfig::Over::kLast || source.config.encoder) return;
  source.config.encoder = true;
  source.config.head = model::Head::kNone;
}

absl::Status RefuseOtherFolders(const std::filesystem::path& folder) {
  if (const std::filesystem::path adapter = folder / "adapter_config.json"; Exists(adapter)) {
    return Unsupported(adapter.string(), ": an adapter is not supported among a model's weights; ",
                       "keep it in a folder of its own, and load it as an adapter");
  }
  if (Exists(folder / "model.safetensors") || Exists(folder / "model.safetensors.index.json")) {
    return absl::OkStatus();
  }
  std::error_code ignored;
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (HasGgufName(entry.path().string())) files.insert(entry.path().string());
  }
  if (files.empty() || Exists(folder / "config.json")) return absl::OkStatus();
  return Invalid(folder.string(), ": name one of its GGUF files, such as ", Quote(*files.begin()));
}

absl::Status ReadTokenizer(ModelSource& source) {
  ASSIGN_OR_RETURN(source.tokenizer, text::Tokenizer::Load(source.folder));
  std::vector<int32_t>& eos_ids = source.generation.eos_ids;
  const std::optional<int32_t> eos = source.tokenizer->eos_id();
  if (eos && std::ranges::count(eos_ids, *eos) == 0) eos_ids.push_back(*eos);
  return absl::OkStatus();
}

absl::Status ReadFolder(const std::filesystem::path& folder, const FileOpener& open,
                        bool with_tokenizer, ModelSource& source) {
  RETURN_IF_ERROR(RefuseOtherFolders(folder));
  source.folder = folder;
  ASSIGN_OR_RETURN(const Json json, Json::Load(folder / "config.json"));
  ASSIGN_OR_RETURN(source.config, model::ReadModelConfig(json));
  ASSIGN_OR_RETURN(model::QuantizationConfig quantization,
                   model::QuantizationConfig::Read(json, folder));
  ASSIGN_OR_RETURN(source.vectors, model::ReadVectorConfig(folder, json, source.config));
  SuitPooling(source);
  if (source.config.generates()) {
    ASSIGN_OR_RETURN(const Json generation, Json::LoadIfPresent(folder / "generation_config.json"));
    ASSIGN_OR_RETURN(source.generation, model::ReadGenerationConfig(generation, json));
  }
  if (with_tokenizer) RETURN_IF_ERROR(ReadTokenizer(source));
  source.templates = text::TemplateSources::Read(folder);

  ASSIGN_OR_RETURN(model::Checkpoint checkpoint,
                   model::Checkpoint::Open(folder, std::move(quantization), open));
  model::ModelConfig& config = source.config;
  model::ChooseLayerNames(checkpoint, config.names);
  // An embedding model may name a class that generates, and leave out its head.
  if (!config.tied_head && !model::HasOwnHead(config, checkpoint) &&
      Exists(folder / "modules.json")) {
    RETURN_IF_ERROR(source.vectors.status);
    if (config.generates()) config.head = model::Head::kNone;
  }
  source.checkpoint = std::make_unique<model::Checkpoint>(std::move(checkpoint));
  return absl::OkStatus();
}

absl::Status ReadGguf(const std::filesystem::path& path, const FileOpener& open,
                      ModelSource& source) {
  ASSIGN_OR_RETURN(model::GgufFile file, model::GgufFile::Open(path, open));
  source.metadata = file.metadata;
  std::set<std::string> names;
  for (const auto& [name, tensor] : file.tensors) names.insert(name);
  source.checkpoint =
      std::make_unique<model::Checkpoint>(model::TensorTable(path, std::move(file.tensors)));
  ASSIGN_OR_RETURN(model::GgufModel gguf,
                   model::ReadGgufModel(source.metadata, *source.checkpoint));
  RETURN_IF_ERROR(model::RefuseStrayTensors(gguf, path.string(), names));
  source.config = std::move(gguf.config);
  source.vectors = std::move(gguf.vectors);
  SuitPooling(source);
  ASSIGN_OR_RETURN(text::GgufTokenizer text,
                   text::GgufTokenizer::Read(source.metadata, gguf.tokens_strip_right));
  source.tokenizer = std::move(text.tokenizer);
  source.templates = text::ReadGgufTemplates(source.metadata);
  if (!source.config.generates()) return absl::OkStatus();
  ASSIGN_OR_RETURN(source.generation, model::ReadGgufGeneration(source.metadata));
  source.generation.eos_ids = std::move(text.stop_ids);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ModelSource>> ReadSource(const std::filesystem::path& path,
                                                        const FileOpener& open,
                                                        bool with_tokenizer) {
  auto source = std::make_unique<ModelSource>();
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  RETURN_IF_ERROR(is_folder ? ReadFolder(path, open, with_tokenizer, *source)
                            : ReadGguf(path, open, *source));
  return source;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ModelSource>> ModelSource::Open(const std::filesystem::path& path,
                                                               const FileOpener& open) {
  return ReadSource(path, open, /*with_tokenizer=*/true);
}

absl::StatusOr<std::unique_ptr<ModelSource>> ModelSource::OpenWeights(
    const std::filesystem::path& path) {
  return ReadSource(path, File::Open, /*with_tokenizer=*/false);
}

absl::Status CheckMayQuantize(kernels::Quantization asked, const std::string& format) {
  if (format.empty() || asked == kernels::Quantization::kNone) return absl::OkStatus();
  return Invalid("quantize is ", kernels::NameOf(asked), ", and the model is in ", format,
                 " already; rounding it again would make it another model");
}

}  // namespace sardine::engine
