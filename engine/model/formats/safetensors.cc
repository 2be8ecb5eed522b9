#include "engine/model/formats/safetensors.h"

#include <algorithm>
#include <bit>

#include "base/file_name.h"
#include "base/json.h"
#include "base/status.h"

namespace sardine::model {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read as they are stored");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kMaxInteger = int64_t{1} << 60;

absl::StatusOr<std::vector<int64_t>> ReadIntegers(const Json& array) {
  if (!array.IsArray()) return Invalid(array.Where(), " must be an array");
  std::vector<int64_t> integers;
  RETURN_IF_ERROR(array.ForEach([&](const Json& element) -> absl::Status {
    ASSIGN_OR_RETURN(integers.emplace_back(), element.Int(0, kMaxInteger));
    return absl::OkStatus();
  }));
  return integers;
}

// Of the other types that we read, and otherwise 0.
int CodeSizeOf(std::string_view type) {
  if (type == "I32") return 4;
  return type == "I8" || type == "U8" || type == "F8_E4M3" || type == "F8_E8M0" ? 1 : 0;
}

absl::StatusOr<StoredTensor> ReadEntry(const Json& entry, int64_t data_start) {
  StoredTensor tensor;
  ASSIGN_OR_RETURN(tensor.type_name, entry["dtype"].String());
  ASSIGN_OR_RETURN(tensor.shape, ReadIntegers(entry["shape"]));
  ASSIGN_OR_RETURN(const std::vector<int64_t> offsets, ReadIntegers(entry["data_offsets"]));
  if (offsets.size() != 2 || offsets[1] < offsets[0]) {
    return Invalid(entry["data_offsets"].Where(), " must be a start and an end");
  }
  tensor.offset = data_start + offsets[0];
  tensor.bytes = offsets[1] - offsets[0];
  if (tensor.type_name == "F32") tensor.dtype = DType::kF32;
  if (tensor.type_name == "F16") tensor.dtype = DType::kF16;
  if (tensor.type_name == "BF16") tensor.dtype = DType::kBf16;
  int64_t bytes = tensor.dtype ? SizeOf(*tensor.dtype) : CodeSizeOf(tensor.type_name);
  if (bytes == 0) return tensor;

  bool overflow = false;
  for (const int64_t size : tensor.shape) overflow |= __builtin_mul_overflow(bytes, size, &bytes);
  if (overflow || bytes != tensor.bytes) {
    return Invalid(entry.Where(), " has ", tensor.bytes, " bytes, which does not fit its shape");
  }
  return tensor;
}

absl::Status CheckLayout(const TensorIndex& tensors, const File& file, int64_t data_start) {
  std::vector<std::pair<int64_t, int64_t>> extents;
  for (const auto& [name, tensor] : tensors) extents.emplace_back(tensor.offset, tensor.bytes);
  std::sort(extents.begin(), extents.end());
  int64_t end = data_start;
  for (const auto& [offset, bytes] : extents) {
    if (offset != end) {
      return Invalid(file.path().string(), ": tensors overlap or leave a gap at byte ", end);
    }
    end += bytes;
  }
  if (end == file.size()) return absl::OkStatus();
  return Invalid(file.path().string(), end > file.size() ? ": cut short" : ": too long",
                 ": it has ", file.size(), " bytes, and its header describes ", end);
}

}  // namespace

absl::StatusOr<TensorIndex> ReadSafetensorsHeader(const std::filesystem::path& path,
                                                  const FileOpener& open) {
  ASSIGN_OR_RETURN(File opened, open(path));
  const auto file = std::make_shared<const File>(std::move(opened));
  uint64_t header_bytes = 0;
  RETURN_IF_ERROR(file->Read(0, sizeof(header_bytes), &header_bytes));
  if (header_bytes > kMaxHeaderBytes) {
    const bool pointer = std::string_view(reinterpret_cast<char*>(&header_bytes), 8) == "version ";
    return Invalid(path.string(), pointer ? ": a Git LFS pointer, not the weights; run git lfs pull"
                                          : ": not a safetensors file");
  }
  std::string text(header_bytes, '\0');
  RETURN_IF_ERROR(file->Read(sizeof(header_bytes), std::ssize(text), text.data()));
  ASSIGN_OR_RETURN(const Json header, Json::Parse(text, path.string()));

  const int64_t data_start = sizeof(header_bytes) + text.size();
  TensorIndex tensors;
  RETURN_IF_ERROR(
      header.ForEachMember([&](const std::string& name, const Json& entry) -> absl::Status {
        if (name == "__metadata__") return absl::OkStatus();
        ASSIGN_OR_RETURN(tensors[name], ReadEntry(entry, data_start));
        tensors[name].file = file;
        return absl::OkStatus();
      }));
  RETURN_IF_ERROR(CheckLayout(tensors, *file, data_start));
  return tensors;
}

// As in transformers, the index only says which files to read. A tensor that it leaves out counts
// too, and of two with one name, that of the later file.
absl::StatusOr<TensorIndex> ReadSafetensorsShards(const std::filesystem::path& index_path,
                                                  const FileOpener& open) {
  ASSIGN_OR_RETURN(const Json index, Json::Load(index_path));
  std::map<std::string, TensorIndex> shards;
  RETURN_IF_ERROR(index["weight_map"].ForEachMember([&](const std::string& name,
                                                        const Json& value) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string shard, value.String());
    if (!StaysInFolder(shard)) return Invalid(value.Where(), " leads outside the folder");
    const std::filesystem::path path = index_path.parent_path() / shard;
    if (!shards.contains(shard)) {
      ASSIGN_OR_RETURN(shards[shard], ReadSafetensorsHeader(path, open));
    }
    if (!shards[shard].contains(name)) {
      return Invalid(path.string(), ": lacks tensor ", Quote(name), ", which the index puts here");
    }
    return absl::OkStatus();
  }));
  TensorIndex tensors;
  for (auto& [file, shard] : shards) {
    for (auto& [name, tensor] : shard) tensors[name] = std::move(tensor);
  }
  return tensors;
}

}  // namespace sardine::model
