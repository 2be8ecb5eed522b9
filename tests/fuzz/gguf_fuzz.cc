// The input is the header of a GGUF file, and is tried with and without data after it.
//
// Tensors must lie apart and within the file, and be held as the reference decodes them. Where the
// file describes a model, its tokenizer must keep every tokenizer's properties. What the survey of
// its weights accepts must load, unless a number in it is not finite, and then run a step.
#include <algorithm>
#include <numeric>

#include "engine/model/formats/gguf_file.h"
#include "engine/model/model.h"
#include "engine/model/weight_survey.h"
#include "engine/model_source.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/tokenizer_properties.h"
#include "tests/fuzz/weight_properties.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

constexpr int64_t kDataBytes = 24 << 10;

void CheckTensors(const std::filesystem::path& path, const model::TensorIndex& tensors,
                  int64_t file_bytes) {
  std::map<int64_t, int64_t> ends;  // By start.
  for (const auto& [name, tensor] : tensors) {
    FUZZ_CHECK(tensor.offset > 0 && tensor.bytes > 0 && !ends.contains(tensor.offset), name);
    ends[tensor.offset] = tensor.offset + tensor.bytes;
  }
  int64_t reached = 0;
  for (const auto& [start, end] : ends) {
    SARDINE_CHECK(start >= reached && end <= file_bytes);
    reached = end;
  }
  model::Checkpoint checkpoint(model::TensorTable(path, tensors));
  for (const auto& [name, tensor] : tensors) {
    if (tensor.blocks == nullptr || tensor.shape.size() != 2) continue;
    CheckHeld(checkpoint.Stack({{{name, tensor.shape[0]}}}, tensor.shape[1]).value());
  }
}

void RunStep(const engine::ModelSource& source, model::ModelWeights weights) {
  const model::ModelConfig& config = source.config;
  const model::ModelLimits limits = {
      .batch_tokens = 2, .kv_pages = config.encoder ? 0 : 1, .logit_rows = 1, .sequences = 1};
  const auto model =
      model::Model::Create(config, std::move(weights), limits, FuzzedBackend(), source.vectors);
  if (!model.ok()) return CheckRefusal(model.status());
  const std::vector<int32_t> tokens = {0, config.vocabulary - 1};
  kernels::Batch batch;
  std::vector<kernels::SamplingRequest> requests;
  if (config.encoder) {
    batch.AppendRows(tokens, 0);
    batch.pooled = {{0, 2}};
  } else {
    batch.Append(tokens, 0, {{0}});
    batch.output_rows = {1};
    requests.push_back({.params = std::make_shared<kernels::SamplingParams>(),
                        .position = 2,
                        .vocabulary = config.vocabulary});
  }
  const kernels::ModelOutput output = (*model)->Forward(batch, requests).value();
  SARDINE_CHECK(output.sampled.size() + output.vectors.size() == 1);
}

void CheckModel(const std::filesystem::path& path, std::minstd_rand& random) {
  const absl::StatusOr<std::unique_ptr<engine::ModelSource>> opened =
      engine::ModelSource::Open(path);
  if (!opened.ok()) return CheckRefusal(opened.status());
  const engine::ModelSource& source = **opened;
  CheckEncoding(*source.tokenizer, "Ab ba<s> a\u00E9\n", random);
  CheckDecoding(*source.tokenizer, RandomData(8, random), random);
  for (const int32_t id : source.generation.eos_ids) SARDINE_CHECK(id < source.tokenizer->size());

  const absl::Status surveyed = SurveyWeights(source.config, *source.checkpoint, {}).status();
  if (!surveyed.ok()) return CheckRefusal(surveyed);
  absl::StatusOr<model::ModelWeights> weights =
      LoadWeights(source.config, 2, *source.checkpoint, FuzzedBackend(), {});
  if (weights.ok()) return RunStep(source, *std::move(weights));
  const std::string message(weights.status().message());
  FUZZ_CHECK(message.find("NaN") != std::string::npos, message);
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const TempDir folder;
  const std::filesystem::path path = folder.path() / "model.gguf";
  std::minstd_rand random = RandomFrom(input);
  PutFile(path, input);
  if (!input.empty()) CheckRefusal(model::GgufFile::Open(path).status());

  // Data starts at an even byte.
  const std::string file =
      Cat(input, input.size() % 2 == 0 ? "" : " ", RandomData(kDataBytes, random));
  PutFile(path, file);
  const absl::StatusOr<model::GgufFile> gguf = model::GgufFile::Open(path);
  if (!gguf.ok()) return CheckRefusal(gguf.status());
  CheckTensors(path, gguf->tensors, std::ssize(file));
  CheckModel(path, random);
}

}  // namespace sardine
