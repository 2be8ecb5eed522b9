#pragma once

#include <filesystem>

#include "engine/model/formats/stored_tensor.h"

namespace sardine::model {

// Reads a safetensors file's header, and checks that the tensors fill the rest of the file exactly.
absl::StatusOr<TensorIndex> ReadSafetensorsHeader(const std::filesystem::path& path,
                                                  const FileOpener& open = File::Open);

// The same for all the shards that an index names.
absl::StatusOr<TensorIndex> ReadSafetensorsShards(const std::filesystem::path& index_path,
                                                  const FileOpener& open);

}  // namespace sardine::model
