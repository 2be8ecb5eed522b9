#include "engine/fingerprint.h"

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <vector>

#include <openssl/evp.h>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/json.h"
#include "base/status.h"
#include "engine/model_source.h"
#include "engine/runtime.h"
#include "kernels/arithmetic.h"

namespace sardine::engine {
namespace {

// The first 64 bits of the SHA-256 of a list of values.
class StableHash {
 public:
  StableHash() {
    SARDINE_CHECK(state_ != nullptr && EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr) == 1);
  }

  void Add(std::string_view value) {
    Append(Cat(value.size(), ":"));
    Append(value);
  }

  absl::Status Add(const File& file, int64_t offset, int64_t size) {
    Append(Cat(size, ":"));
    for (std::string block; size > 0; size -= std::ssize(block), offset += std::ssize(block)) {
      block.resize(std::min<int64_t>(size, 1 << 18));
      RETURN_IF_ERROR(file.Read(offset, std::ssize(block), block.data()));
      Append(block);
    }
    return absl::OkStatus();
  }

  uint64_t Finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes = {};
    SARDINE_CHECK(EVP_DigestFinal_ex(state_.get(), bytes.data(), nullptr) == 1);
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof(hash); ++i) hash = hash << 8 | bytes[i];
    return hash;
  }

 private:
  void Append(std::string_view bytes) {
    SARDINE_CHECK(EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()) == 1);
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state_ = {EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

// Every file that is read besides the weights. One that is absent adds nothing to a hash, so a
// name can be added here without changing the identity of the models that lack it.
std::vector<std::string> FilesBesideWeights(const std::filesystem::path& folder) {
  std::vector<std::string> names = {"added_tokens.json",
                                    "additional_chat_templates/default.jinja",
                                    "additional_chat_templates/tool_use.jinja",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "config.json",
                                    "config_sentence_transformers.json",
                                    "generation_config.json",
                                    "hf_quant_config.json",
                                    "modules.json",
                                    "sentence_albert_config.json",
                                    "sentence_bert_config.json",
                                    "sentence_camembert_config.json",
                                    "sentence_distilbert_config.json",
                                    "sentence_roberta_config.json",
                                    "sentence_xlm-roberta_config.json",
                                    "sentence_xlnet_config.json",
                                    "special_tokens_map.json",
                                    "tokenizer_config.json"};
  if (Exists(folder / "tokenizer.json")) {
    names.emplace_back("tokenizer.json");
  } else {
    names.insert(names.end(), {"vocab.txt", "vocab.json", "merges.txt"});
  }
  // The model has loaded, so this list, if there is one, is sound.
  const std::string modules = ReadFile(folder / "modules.json", 1 << 20).value_or("[]");
  Json::Parse(modules, "modules.json")
      .value_or(Json())
      .ForEach([&](const Json& module) {
        const std::string place = module["path"].String().value_or("");
        if (!place.empty()) names.push_back(Cat(place, "/config.json"));
        return absl::OkStatus();
      })
      .IgnoreError();
  return names;
}

// For a GGUF file that is its metadata, less how it is split and padded.
void AddFilesBesideWeights(const ModelSource& source, StableHash& hash,
                           std::string_view left_out = "") {
  source.metadata
      .ForEachMember([&](const std::string& key, const Json& value) {
        if (key.starts_with("split.") || key == "general.alignment") return absl::OkStatus();
        hash.Add(key);
        hash.Add(value.Compact());
        return absl::OkStatus();
      })
      .IgnoreError();
  const std::filesystem::path& folder = source.folder;
  if (folder.empty()) return;
  for (const std::string& name : FilesBesideWeights(folder)) {
    // One that cannot be read has had no part in the model.
    const absl::StatusOr<File> file = File::Open(folder / name);
    if (!file.ok() || name == left_out) continue;
    hash.Add(name);
    hash.Add(*file, 0, file->size()).IgnoreError();
  }
}

absl::Status AddTensors(const model::Checkpoint& checkpoint, StableHash& hash) {
  for (const auto& [name, tensor] : checkpoint.table().index()) {
    hash.Add(name);
    hash.Add(Cat(tensor.type_name, " ", absl::StrJoin(tensor.shape, ",")));
    RETURN_IF_ERROR(hash.Add(*tensor.file, tensor.offset, tensor.bytes));
  }
  return absl::OkStatus();
}

// A checkpoint of mixed types is another model once all are made its main one.
std::string MatrixTypes(const model::Checkpoint& checkpoint, std::optional<DType> converted_to) {
  std::set<std::string> types;
  for (const auto& [name, tensor] : checkpoint.table().index()) {
    if (tensor.shape.size() < 2 || !tensor.dtype) continue;
    types.emplace(kernels::NameOf(converted_to.value_or(*tensor.dtype)));
  }
  return absl::StrJoin(types, ",");
}

// It decides which prompts are refused or cut, and where a reply ends. Free memory can lower it
// too, but is left out, since it is never the same twice.
int64_t ContextAskedFor(const RuntimeOptions& options, const ModelInfo& info) {
  const int64_t longest = options.context.value_or(info.LongestSequence());
  if (!options.kv_tokens || info.config.encoder) return longest;
  return std::min<int64_t>(longest, *options.kv_tokens);
}

std::string FingerprintOf(StableHash& hash) {
  return Cat("fp_", absl::Hex(hash.Finish(), absl::kZeroPad16));
}

bool OnGpu(const ModelInfo& info) { return info.threads == 0; }

// Those that can change a bit of an answer.
void AddSettings(const LoadedModel& model, StableHash& hash) {
  const ModelInfo& info = model.info;
  const RuntimeOptions& options = model.options;
  hash.Add(OnGpu(info) ? "cuda" : "cpu");
  // Widening to f32 is exact, so it counts only by how the weights are then held.
  std::optional<DType> rounded_to = OnGpu(info) ? info.dtype : options.compute.dtype;
  if (rounded_to == DType::kF32) rounded_to.reset();
  hash.Add(MatrixTypes(*model.source.checkpoint, rounded_to));
  hash.Add(kernels::NameOf(info.held));
  hash.Add(kernels::NameOf(info.kv_dtype));
  // A policy adds nothing at its default, so that identities from before it still hold.
  const RequestPolicy& policy = options.policy;
  if (policy.auto_truncate && info.vectors.status.ok()) hash.Add("auto-truncate");
  if (!info.config.generates()) return;
  hash.Add(options.chat.template_file.empty() ? "" : model.chat_source);
  hash.Add(options.chat.allow_special_tokens ? "special tokens" : "");
  if (info.pictures != nullptr && options.vision.max_tokens) {
    hash.Add(Cat("image tokens ", *options.vision.max_tokens));
  }
  if (policy.processed_logprobs) hash.Add("processed logprobs");
  std::set<std::string> arguments;  // In whatever order they were given.
  policy.template_arguments
      .ForEachMember([&](const std::string& name, const Json& value) {
        arguments.insert(Cat(name.size(), ":", name, value.Compact()));
        return absl::OkStatus();
      })
      .IgnoreError();
  for (const std::string& argument : arguments) hash.Add(argument);
}

}  // namespace

std::string Fingerprint(const LoadedModel& model, const std::string& weights) {
  StableHash hash;
  hash.Add(weights);
  hash.Add(Cat(kernels::kArithmeticVersion));
  // Every CPU computes alike. A GPU's bits are those of its kind and of the build.
  if (OnGpu(model.info)) hash.Add(Cat(model.info.backend, "/", model.options.build_id()));
  AddSettings(model, hash);
  AddFilesBesideWeights(model.source, hash);
  if (model.info.pictures != nullptr && model.source.templates.ok()) {
    hash.Add(model.source.templates->for_images.value_or(""));
  }
  return FingerprintOf(hash);
}

std::string FingerprintWith(const std::string& fingerprint, const std::string& adapter) {
  StableHash hash;
  hash.Add(fingerprint);
  hash.Add(adapter);
  return FingerprintOf(hash);
}

ModelIdentity IdentityWith(ModelIdentity identity, const std::string& adapter) {
  StableHash files;
  files.Add(Cat(identity.files));
  files.Add(adapter);
  return {files.Finish(), identity.settings};
}

std::string TextFilesDigest(const ModelSource& source) {
  StableHash hash;
  AddFilesBesideWeights(source, hash, "config.json");
  return Cat(hash.Finish());
}

absl::StatusOr<ModelIdentity> Identify(const LoadedModel& model) {
  StableHash files;
  AddFilesBesideWeights(model.source, files);
  RETURN_IF_ERROR(AddTensors(*model.source.checkpoint, files));
  for (const model::VectorConfig::Dense& dense : model.info.vectors.dense) {
    if (dense.folder.empty()) continue;
    ASSIGN_OR_RETURN(const model::Checkpoint own,
                     model::Checkpoint::Open(model.source.folder / dense.folder));
    RETURN_IF_ERROR(AddTensors(own, files));
  }
  StableHash settings;
  AddSettings(model, settings);
  settings.Add(Cat(ContextAskedFor(model.options, model.info)));
  return ModelIdentity{files.Finish(), settings.Finish()};
}

}  // namespace sardine::engine
