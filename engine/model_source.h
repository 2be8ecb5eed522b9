// Where a model comes from: a folder with safetensors, or a GGUF file. Nothing after this knows
// which.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/file.h"
#include "engine/model/config.h"
#include "engine/model/formats/checkpoint.h"
#include "engine/model/generation_config.h"
#include "engine/model/vector_config.h"
#include "engine/text/template_files.h"
#include "engine/text/tokenizer.h"

namespace sardine::engine {

struct ModelSource {
  // Reads all but the weights. The files of those are opened with `open`.
  static absl::StatusOr<std::unique_ptr<ModelSource>> Open(const std::filesystem::path& path,
                                                           const FileOpener& open = File::Open);
  // The same, but it leaves out a folder's tokenizer.
  static absl::StatusOr<std::unique_ptr<ModelSource>> OpenWeights(
      const std::filesystem::path& path);

  model::ModelConfig config;
  model::VectorConfig vectors;
  model::GenerationConfig generation;  // Its EOS ids include the tokenizer's.
  std::unique_ptr<text::Tokenizer> tokenizer;
  absl::StatusOr<text::TemplateSources> templates;
  std::unique_ptr<model::Checkpoint> checkpoint;

  // What it has been read from besides the tensors. One of the two is empty.
  std::filesystem::path folder;
  Json metadata;
};

// `format` is that of the weights that are stored quantized, if any are.
absl::Status CheckMayQuantize(kernels::Quantization asked, const std::string& format);

}  // namespace sardine::engine
