#include "engine/model/formats/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_join.h"
#include "base/file_name.h"
#include "base/json.h"
#include "base/status.h"

namespace sardine::model {
namespace {

// As in transformers, the index only says which files to read. A tensor that it leaves out counts
// too, and of two with one name, that of the later file.
absl::StatusOr<TensorIndex> ReadShards(const std::filesystem::path& index_path) {
  ASSIGN_OR_RETURN(const Json index, Json::Load(index_path));
  std::map<std::string, TensorIndex> shards;
  RETURN_IF_ERROR(index["weight_map"].ForEachMember([&](const std::string& name,
                                                        const Json& value) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string shard, value.String());
    if (!StaysInFolder(shard)) return Invalid(value.Where(), " leads outside the folder");
    const std::filesystem::path path = index_path.parent_path() / shard;
    if (!shards.contains(shard)) {
      ASSIGN_OR_RETURN(shards[shard], ReadSafetensorsHeader(path));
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

// One tensor that is being read.
struct Reader {
  std::string name;
  StoredTensor tensor;
  DType stored;
  std::shared_ptr<TensorDigest> digest;

  absl::Status Read(int64_t first, int64_t count, DType dtype, void* out) const {
    if (dtype == stored) return ReadStored(first, count, out);
    std::vector<float> raw(count);
    std::vector<float> values(count);
    RETURN_IF_ERROR(ReadStored(first, count, raw.data()));
    kernels::Widen(stored, raw.data(), count, values.data());
    const auto too_large = [](float value) { return std::abs(value) >= 65520; };
    if (dtype == DType::kF16 && std::any_of(values.begin(), values.end(), too_large)) {
      return Invalid(tensor.file->path().string(), ": tensor ", name, " does not fit in f16");
    }
    kernels::Narrow(values.data(), count, dtype, out);
    return absl::OkStatus();
  }

  absl::Status ReadStored(int64_t first, int64_t count, void* out) const {
    const int64_t bytes = count * SizeOf(stored);
    RETURN_IF_ERROR(tensor.file->Read(tensor.offset + first * SizeOf(stored), bytes, out));
    digest->Add(first * SizeOf(stored),
                {static_cast<const char*>(out), static_cast<size_t>(bytes)});
    return absl::OkStatus();
  }
};

// Old checkpoints carry the rotation's frequencies, and GPT-2's its causal mask.
bool FollowsFromConfig(std::string_view name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

int64_t ElementsOf(const StoredTensor& tensor) {
  return tensor.dtype ? tensor.bytes / SizeOf(*tensor.dtype) : 0;
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& folder,
                                            std::optional<DType> dtype) {
  Checkpoint checkpoint;
  checkpoint.dtype_ = dtype;
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  const bool sharded = !Exists(single) && Exists(index);
  checkpoint.listing_ = sharded ? index : single;
  ASSIGN_OR_RETURN(checkpoint.tensors_,
                   sharded ? ReadShards(index) : ReadSafetensorsHeader(single));
  return checkpoint;
}

absl::StatusOr<const StoredTensor*> Checkpoint::Take(const std::string& name,
                                                     const std::vector<int64_t>& shape) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return Invalid(listing_.string(), ": tensor ", name, " is missing");
  const StoredTensor& tensor = found->second;
  const std::string where = Cat(tensor.file->path().string(), ": tensor ", name);
  if (!tensor.dtype) {
    return Unsupported(where, " has type ", Quote(tensor.type_name),
                       "; the supported types are BF16, F16 and F32");
  }
  if (tensor.shape != shape) {
    return Invalid(where, " has shape [", absl::StrJoin(tensor.shape, ", ").substr(0, 80),
                   "], and config.json implies [", absl::StrJoin(shape, ", "), "]");
  }
  if (!taken_.contains(name)) taken_[name] = std::make_shared<TensorDigest>(tensor);
  return &tensor;
}

absl::StatusOr<kernels::TensorSource> Checkpoint::Stack(std::span<const Part> parts,
                                                        int64_t columns) {
  kernels::TensorSource source = {.columns = columns};
  std::vector<Reader> readers;
  for (const Part& part : parts) {
    ASSIGN_OR_RETURN(const StoredTensor* tensor, Take(part.name, {part.rows, columns}));
    const DType stored = tensor->dtype.value_or(DType::kF32);
    source.dtype = readers.empty() || stored == source.dtype ? stored : DType::kF32;
    source.rows += part.rows;
    readers.push_back({part.name, *tensor, stored, taken_.at(part.name)});
  }
  source.dtype = dtype_.value_or(source.dtype);
  source.read = [readers, columns, dtype = source.dtype](int64_t first, int64_t count, void* out) {
    auto* to = static_cast<std::byte*>(out);
    for (const Reader& reader : readers) {
      const int64_t rows = std::min(count, reader.tensor.shape[0] - first);
      if (rows > 0) {
        RETURN_IF_ERROR(reader.Read(first * columns, rows * columns, dtype, to));
        to += rows * columns * SizeOf(dtype);
        count -= rows;
      }
      first = std::max<int64_t>(0, first - reader.tensor.shape[0]);
    }
    return absl::OkStatus();
  };
  return source;
}

absl::StatusOr<kernels::TensorSource> Checkpoint::Transposed(const Part& part, int64_t columns) {
  const Part as_stored = {part.name, columns};
  ASSIGN_OR_RETURN(const kernels::TensorSource stored, Stack({&as_stored, 1}, part.rows));
  const int64_t size = SizeOf(stored.dtype);
  auto all = std::make_shared<std::vector<std::byte>>(part.rows * columns * size);
  RETURN_IF_ERROR(stored.read(0, columns, all->data()));
  const auto read = [all, size, rows = part.rows, columns](int64_t first, int64_t count,
                                                           void* out) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < count; ++row) {
        std::memcpy(static_cast<std::byte*>(out) + (row * columns + column) * size,
                    &(*all)[(column * rows + first + row) * size], size);
      }
    }
    return absl::OkStatus();
  };
  return kernels::TensorSource{stored.dtype, part.rows, columns, read};
}

absl::StatusOr<kernels::TensorSource> Checkpoint::OneOf(const Part& part, int64_t columns,
                                                        int index, int count) {
  ASSIGN_OR_RETURN(const StoredTensor* tensor, Take(part.name, {count, part.rows, columns}));
  const Reader reader = {part.name, *tensor, tensor->dtype.value_or(DType::kF32),
                         taken_.at(part.name)};
  const DType dtype = dtype_.value_or(reader.stored);
  const auto read = [reader, dtype, columns, before = index * part.rows](int64_t first,
                                                                         int64_t rows, void* out) {
    return reader.Read((before + first) * columns, rows * columns, dtype, out);
  };
  return kernels::TensorSource{dtype, part.rows, columns, read};
}

absl::StatusOr<std::vector<float>> Checkpoint::Vector(const std::string& name, int64_t size) {
  ASSIGN_OR_RETURN(const StoredTensor* tensor, Take(name, {size}));
  std::vector<float> values(size);
  const Reader reader = {name, *tensor, tensor->dtype.value_or(DType::kF32), taken_.at(name)};
  RETURN_IF_ERROR(reader.Read(0, size, DType::kF32, values.data()));
  return values;
}

absl::StatusOr<bool> Checkpoint::Equal(const std::string& a, const std::string& b) const {
  constexpr int64_t kChunk = 1 << 18;
  const StoredTensor& first = tensors_.at(a);
  const StoredTensor& second = tensors_.at(b);
  if (first.type_name != second.type_name || first.bytes != second.bytes) return false;
  std::string left;
  std::string right;
  for (int64_t done = 0; done < first.bytes && left == right; done += kChunk) {
    left.resize(std::min(kChunk, first.bytes - done));
    right.resize(left.size());
    RETURN_IF_ERROR(first.file->Read(first.offset + done, std::ssize(left), left.data()));
    RETURN_IF_ERROR(second.file->Read(second.offset + done, std::ssize(right), right.data()));
  }
  return left == right;
}

absl::Status Checkpoint::RefuseUnused(const std::string& prefix) const {
  for (auto entry = tensors_.lower_bound(prefix);
       entry != tensors_.end() && entry->first.starts_with(prefix); ++entry) {
    if (taken_.contains(entry->first) || FollowsFromConfig(entry->first)) continue;
    return Unsupported(listing_.string(), ": tensor ", Quote(entry->first),
                       " has no place in the model that config.json describes");
  }
  return absl::OkStatus();
}

int64_t Checkpoint::Bytes(
    const std::function<kernels::Quantization(const std::string&, DType)>& rule) const {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors_) {
    const size_t rank = tensor.shape.size();
    const bool matrix = (rank == 2 || rank == 3) && ElementsOf(tensor) > 0;
    const kernels::Quantization quantization =
        rule && matrix ? rule(name, dtype_.value_or(tensor.dtype.value_or(DType::kF32)))
                       : kernels::Quantization::kNone;
    if (quantization != kernels::Quantization::kNone) {
      const int64_t columns = tensor.shape.back();
      bytes += ElementsOf(tensor) / columns * kernels::QuantizedBytes(quantization, columns);
    } else {
      bytes += dtype_ ? ElementsOf(tensor) * SizeOf(*dtype_) : tensor.bytes;
    }
  }
  return bytes;
}

int64_t Checkpoint::Parameters() const {
  int64_t parameters = 0;
  for (const auto& [name, digest] : taken_) parameters += ElementsOf(tensors_.at(name));
  return parameters;
}

absl::StatusOr<std::string> Checkpoint::Digest() const {
  std::string all;
  for (const auto& [name, digest] : taken_) {
    const StoredTensor& tensor = tensors_.at(name);
    ASSIGN_OR_RETURN(const uint64_t hash, digest->Finish());
    all += Cat(name, " ", tensor.type_name, " ", absl::StrJoin(tensor.shape, ","), " ", hash, "\n");
  }
  return all;
}

DType Checkpoint::MainType() const {
  std::map<DType, int64_t> elements = {{DType::kF32, 0}};
  for (const auto& [name, tensor] : tensors_) {
    elements[tensor.dtype.value_or(DType::kF32)] += ElementsOf(tensor);
  }
  const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
  return dtype_.value_or(std::max_element(elements.begin(), elements.end(), fewer)->first);
}

}  // namespace sardine::model
