#include "engine/model/formats/checkpoint.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/status.h"
#include "engine/model/formats/gguf_blocks.h"
#include "engine/model/formats/held_while_read.h"
#include "engine/model/formats/quantized_modules.h"
#include "engine/model/formats/safetensors.h"
#include "kernels/pieces.h"

namespace sardine::model {
namespace {

// `count` elements of a plain tensor, from `first` on.
absl::Status ReadAs(const TensorReader& reader, int64_t first, int64_t count, DType dtype,
                    void* out) {
  const DType stored = reader.tensor.dtype.value_or(DType::kF32);
  if (dtype == stored) return reader.Read(first * SizeOf(stored), count * SizeOf(stored), out);
  std::vector<float> raw(count);
  std::vector<float> values(count);
  RETURN_IF_ERROR(ReadAs(reader, first, count, stored, raw.data()));
  kernels::Widen(stored, raw.data(), count, values.data());
  const auto too_large = [](float value) { return std::abs(value) >= 65520; };
  if (dtype == DType::kF16 && std::any_of(values.begin(), values.end(), too_large)) {
    return Invalid(reader.Where(), " does not fit in f16");
  }
  kernels::Narrow(values.data(), count, dtype, out);
  return absl::OkStatus();
}

// Calls read(stored row, rows before these, rows) for each run of rows that are stored in order.
template <typename Read>
absl::Status ForEachRun(const Tensors::Part& part, int64_t first, int64_t count, Read read) {
  for (int64_t done = 0, run = 0; done < count; done += run) {
    const int64_t stored = part.StoredRow(first + done);
    for (run = 1; done + run < count && part.StoredRow(first + done + run) == stored + run;) ++run;
    RETURN_IF_ERROR(read(stored, done, run));
  }
  return absl::OkStatus();
}

// The part's own rows of a tensor, in its own order.
kernels::TensorSource RowsOf(kernels::TensorSource source, const Tensors::Part& part) {
  source.rows = part.rows;
  if (source.coded) {
    source.coded->read = [read = source.coded->read, part](int64_t first,
                                                           std::span<const kernels::CodedRow> out) {
      return ForEachRun(part, first, std::ssize(out), [&](int64_t stored, int64_t at, int64_t n) {
        return read(stored, out.subspan(at, n));
      });
    };
    return source;
  }
  source.read = [read = source.read, part, size = source.columns * SizeOf(source.dtype)](
                    int64_t first, int64_t count, void* out) {
    return ForEachRun(part, first, count, [&](int64_t stored, int64_t at, int64_t n) {
      return read(stored, n, static_cast<std::byte*>(out) + at * size);
    });
  };
  return source;
}

// Old checkpoints carry the rotation's frequencies, and GPT-2's its causal mask.
bool FollowsFromConfig(std::string_view name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

// For a server that rounds activations, keys and values to the checkpoint's type. We round less.
bool ScalesActivations(std::string_view name) {
  static constexpr auto kEndings = std::to_array<std::string_view>(
      {"input_scale", "input_global_scale", "input_zero_point", "activation_scale", "output_scale",
       "output_zero_point", ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale",
       ".q_zero_point", ".k_zero_point", ".v_zero_point"});
  return std::ranges::any_of(kEndings, [name](auto ending) { return name.ends_with(ending); });
}

// The key with the most.
template <typename Key>
Key Commonest(const std::map<Key, int64_t>& counts) {
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& folder,
                                            QuantizationConfig quantization,
                                            const FileOpener& open) {
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  const bool sharded = !Exists(single) && Exists(index);
  ASSIGN_OR_RETURN(TensorIndex tensors, sharded ? ReadSafetensorsShards(index, open)
                                                : ReadSafetensorsHeader(single, open));
  return Checkpoint({sharded ? index : single, std::move(tensors)}, std::move(quantization));
}

bool Checkpoint::Has(const std::string& name) const {
  return table_.Has(name) || HasPackedWeights(table_, name);
}

bool Checkpoint::HasShape(const std::string& name, std::span<const int64_t> shape) const {
  return table_.Has(name) && std::ranges::equal(table_.index().at(name).shape, shape);
}

std::optional<DType> Checkpoint::PlainTypeOf(const std::string& name) const {
  const auto found = table_.index().find(name);
  return found == table_.index().end() ? std::nullopt : found->second.dtype;
}

absl::StatusOr<TensorReader> Checkpoint::TakePlain(const std::string& name, StackPlace place) {
  ASSIGN_OR_RETURN(TensorReader reader, table_.Take(name, place));
  RETURN_IF_ERROR(reader.ExpectType("BF16 F16 F32"));
  return reader;
}

absl::StatusOr<kernels::TensorSource> Checkpoint::ReadPart(const Part& part, int64_t columns,
                                                           DType dtype) {
  const StackPlace place = {part.index, part.count};
  const int64_t rows = part.StoredRows();
  CodedMatrix matrix;
  if (PlainTypeOf(part.name) || !Has(part.name)) {
    ASSIGN_OR_RETURN(const TensorReader reader, TakePlain(part.name, place));
    // A convolution's kernel is a matrix, with its other dimensions as the columns.
    const std::vector<int64_t>& shape = reader.shape;
    const bool kernel =
        shape.size() > 3 && shape[0] == rows &&
        std::accumulate(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies()) == columns;
    if (!kernel) RETURN_IF_ERROR(reader.ExpectShape({rows, columns}));
    matrix.source = {dtype, rows, columns, [=](int64_t first, int64_t count, void* out) {
                       return ReadAs(reader, first * columns, count * columns, dtype, out);
                     }};
  } else if (table_.Has(part.name) && table_.index().at(part.name).blocks != nullptr) {
    ASSIGN_OR_RETURN(const TensorReader reader, table_.Take(part.name, place));
    RETURN_IF_ERROR(reader.ExpectShape({rows, columns}));
    matrix = ReadGgufBlocks(reader, rows, columns);
  } else {
    ASSIGN_OR_RETURN(matrix,
                     ReadQuantizedModule({table_, quantization_, part.name, rows, columns, place}));
  }
  counted_[part.name] = {std::max(1, part.count) * rows * columns, matrix.format};
  const bool as_stored = part.pairing.rows == 0 && part.selection.stored_rows == 0;
  return as_stored ? matrix.source : RowsOf(matrix.source, part);
}

absl::StatusOr<kernels::TensorSource> Checkpoint::Stack(std::span<const Part> parts,
                                                        int64_t columns) {
  std::optional<DType> shared;  // f32 holds any mix of the plain types.
  for (const Part& part : parts) {
    const std::optional<DType> own = PlainTypeOf(part.name);
    if (own) shared = shared.value_or(*own) == *own ? *own : DType::kF32;
  }
  std::vector<kernels::TensorSource> sources;
  for (const Part& part : parts) {
    ASSIGN_OR_RETURN(sources.emplace_back(),
                     ReadPart(part, columns, dtype_.value_or(shared.value_or(DType::kF32))));
  }
  return kernels::Stacked(sources);
}

absl::StatusOr<kernels::TensorSource> Checkpoint::Transposed(const Part& part, int64_t columns) {
  if (HasQweight(table_, part.name)) return Stack({&part, 1}, columns);
  RETURN_IF_ERROR(TakePlain(part.name).status());
  const Part as_stored = {part.name, columns, part.index, part.count};
  ASSIGN_OR_RETURN(const kernels::TensorSource stored, Stack({&as_stored, 1}, part.StoredRows()));
  const int64_t size = SizeOf(stored.dtype);
  const auto held = std::make_shared<HeldWhileRead<std::vector<std::byte>>>(
      part.rows, [stored, size]() -> absl::StatusOr<std::vector<std::byte>> {
        std::vector<std::byte> all(stored.rows * stored.columns * size);
        RETURN_IF_ERROR(stored.read(0, stored.rows, all.data()));
        return all;
      });
  const auto read = [held, size, rows = stored.columns, columns](int64_t first, int64_t count,
                                                                 void* out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto all, held->Take(count));
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < count; ++row) {
        std::memcpy(static_cast<std::byte*>(out) + (row * columns + column) * size,
                    &(*all)[(column * rows + first + row) * size], size);
      }
    }
    return absl::OkStatus();
  };
  return RowsOf({stored.dtype, stored.columns, columns, read}, part);
}

absl::StatusOr<std::vector<float>> Checkpoint::Vector(const std::string& name, int64_t size) {
  ASSIGN_OR_RETURN(const TensorReader reader, TakePlain(name));
  RETURN_IF_ERROR(reader.ExpectShape({size}));
  return ReadFloats(reader, size);
}

absl::StatusOr<std::vector<float>> Checkpoint::Array(const std::string& name, int64_t rows,
                                                     int64_t columns) {
  ASSIGN_OR_RETURN(const TensorReader reader, TakePlain(name));
  std::vector<int64_t> stored = reader.shape;
  std::erase(stored, 1);
  const bool fits = stored == std::vector{rows, columns} || stored == std::vector{rows * columns} ||
                    (stored.empty() && rows * columns == 1);
  if (!fits)
    RETURN_IF_ERROR(columns == 1 ? reader.ExpectShape({rows})
                                 : reader.ExpectShape({rows, columns}));
  return ReadFloats(reader, rows * columns);
}

absl::StatusOr<std::vector<float>> Checkpoint::ReadFloats(const TensorReader& reader,
                                                          int64_t size) {
  counted_[reader.name] = {size};
  std::vector<float> values(size, 1);
  if (reader.tensor.file->remote()) return values;
  RETURN_IF_ERROR(ReadAs(reader, 0, size, DType::kF32, values.data()));
  return values;
}

absl::StatusOr<bool> Checkpoint::Equal(const std::string& a, const std::string& b) {
  constexpr int64_t kChunk = 1 << 18;
  if (!PlainTypeOf(a) || PlainTypeOf(a) != PlainTypeOf(b)) return false;
  if (const auto known = equal_.find({a, b}); known != equal_.end()) return known->second;
  const StoredTensor& first = table_.index().at(a);
  const StoredTensor& second = table_.index().at(b);
  if (first.bytes != second.bytes) return false;
  if (first.file->remote() || second.file->remote()) return true;
  std::string left;
  std::string right;
  for (int64_t done = 0; done < first.bytes && left == right; done += kChunk) {
    left.resize(std::min(kChunk, first.bytes - done));
    right.resize(left.size());
    RETURN_IF_ERROR(first.file->Read(first.offset + done, std::ssize(left), left.data()));
    RETURN_IF_ERROR(second.file->Read(second.offset + done, std::ssize(right), right.data()));
  }
  return equal_[{a, b}] = left == right;
}

// AutoGPTQ wrote a bias of zeros for the modules that have none.
absl::StatusOr<bool> Checkpoint::IsUnusedZeroBias(const std::string& name) {
  constexpr std::string_view kBias = "bias";
  if (!name.ends_with(kBias) || !PlainTypeOf(name)) return false;
  if (!HasQweight(table_, name.substr(0, name.size() - kBias.size()) + "weight")) return false;
  const StoredTensor& tensor = table_.index().at(name);
  if (tensor.bytes > kernels::kWholeRow * int64_t{sizeof(float)}) return false;
  if (tensor.file->remote()) return true;
  std::vector<char> bytes(tensor.bytes);
  RETURN_IF_ERROR(tensor.file->Read(tensor.offset, tensor.bytes, bytes.data()));
  return std::ranges::count(bytes, 0) == tensor.bytes;
}

absl::Status Checkpoint::RefuseUnused(const std::string& prefix) {
  const TensorIndex& tensors = table_.index();
  for (auto entry = tensors.lower_bound(prefix);
       entry != tensors.end() && entry->first.starts_with(prefix); ++entry) {
    const std::string& name = entry->first;
    if (table_.IsTaken(name) || skipped_.contains(name) || FollowsFromConfig(name)) continue;
    if (!quantization_.method.empty() && ScalesActivations(name)) continue;
    ASSIGN_OR_RETURN(const bool idle, IsUnusedZeroBias(name));
    if (idle) continue;
    return Unsupported(table_.listing().string(), ": tensor ", Quote(name),
                       " has no place in the model that its config describes");
  }
  return absl::OkStatus();
}

void Checkpoint::Skip(const std::string& prefix) {
  const TensorIndex& tensors = table_.index();
  for (auto entry = tensors.lower_bound(prefix);
       entry != tensors.end() && entry->first.starts_with(prefix); ++entry) {
    skipped_.insert(entry->first);
  }
}

int64_t Checkpoint::Parameters() const {
  int64_t parameters = 0;
  for (const auto& [name, counted] : counted_) parameters += counted.weights;
  return parameters;
}

std::string Checkpoint::MainFormat() const {
  std::map<std::string, int64_t> weights = {{"", 0}};
  for (const auto& [name, counted] : counted_) {
    if (!counted.format.empty()) weights[counted.format] += counted.weights;
  }
  return Commonest(weights);
}

DType Checkpoint::MainType() const {
  std::map<DType, int64_t> elements = {{DType::kF32, 0}};
  for (const auto& [name, tensor] : table_.index()) {
    if (tensor.dtype) elements[*tensor.dtype] += tensor.bytes / SizeOf(*tensor.dtype);
  }
  return dtype_.value_or(Commonest(elements));
}

}  // namespace sardine::model
