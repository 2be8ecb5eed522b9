// The header of a GGUF file: its metadata, and where its tensors are.
#pragma once

#include <cstdint>
#include <filesystem>

#include "base/json.h"
#include "engine/model/formats/stored_tensor.h"

namespace sardine::model {

// Each is for all of a model's files together. The largest vocabularies take 16 MB and 1.3 million
// values.
inline constexpr int64_t kMaxGgufHeaderBytes = 64 << 20;
inline constexpr int64_t kMaxGgufValues = 4 << 20;
inline constexpr int64_t kMaxGgufEntries = 1 << 16;  // Of keys, and of tensors.

struct GgufFile {
  // Reads the file and, if it is the first of a split model, the others beside it. It checks that
  // every tensor has a type that we read, and lies within its file.
  static absl::StatusOr<GgufFile> Open(const std::filesystem::path& path,
                                       const FileOpener& open = File::Open);

  // One object, with the file's keys as they are spelt. A number that is not finite is a string.
  Json metadata;
  TensorIndex tensors;
};

}  // namespace sardine::model
