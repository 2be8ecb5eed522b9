#include "engine/model/formats/gguf_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "absl/strings/str_join.h"
#include "base/gguf_names.h"
#include "base/integers.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "engine/model/formats/gguf_blocks.h"

namespace sardine::model {
namespace {

// By their number in the file.
constexpr auto kTensorTypes = std::to_array<std::string_view>(
    {"F32",   "F16",        "Q4_0",       "Q4_1",       "Q4_2",     "Q4_3",     "Q5_0",
     "Q5_1",  "Q8_0",       "Q8_1",       "Q2_K",       "Q3_K",     "Q4_K",     "Q5_K",
     "Q6_K",  "Q8_K",       "IQ2_XXS",    "IQ2_XS",     "IQ3_XXS",  "IQ1_S",    "IQ4_NL",
     "IQ3_S", "IQ2_S",      "IQ4_XS",     "I8",         "I16",      "I32",      "I64",
     "F64",   "IQ1_M",      "BF16",       "Q4_0_4_4",   "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",
     "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4",    "Q1_0",
     "Q2_0",  "F8_E4M3"});

enum class ValueType : uint8_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

constexpr int64_t kLongestName = 256;

// What is left of the limits, for all of a model's files.
struct HeaderBudget {
  int64_t bytes = kMaxGgufHeaderBytes;
  int64_t values = kMaxGgufValues;
  int64_t keys = kMaxGgufEntries;
  int64_t tensors = kMaxGgufEntries;
};

// Reads one file's header from its start. Errors name the key or the tensor that it had reached.
class HeaderReader {
 public:
  HeaderReader(std::shared_ptr<const File> file, HeaderBudget& budget)
      : file_(std::move(file)), budget_(budget) {}

  absl::StatusOr<GgufFile> Read() {
    RETURN_IF_ERROR(ReadMagic());
    ASSIGN_OR_RETURN(const int64_t tensors, Count("tensors", budget_.tensors));
    ASSIGN_OR_RETURN(const int64_t keys, Count("keys", budget_.keys));
    GgufFile gguf;
    ASSIGN_OR_RETURN(gguf.metadata, ReadMetadata(keys));
    const Json setting = gguf.metadata["general.alignment"];
    ASSIGN_OR_RETURN(const int64_t alignment, setting.IntOr(32, 1, 1 << 30));
    if (!std::has_single_bit(static_cast<uint64_t>(alignment))) {
      return Invalid(setting.Where(), " must be a power of two, not ", alignment);
    }
    for (int64_t i = 0; i < tensors; ++i) {
      Reach("tensor number ", i);
      ASSIGN_OR_RETURN(const std::string name, Name());
      Reach("tensor ", Quote(name));
      if (gguf.tensors.contains(name)) return Fault("is there twice");
      ASSIGN_OR_RETURN(gguf.tensors[name], ReadTensor(alignment));
    }
    RETURN_IF_ERROR(Place(gguf.tensors, RoundUp(position_, alignment)));
    return gguf;
  }

 private:
  template <typename... Pieces>
  void Reach(const Pieces&... pieces) {
    subject_ = Cat(pieces...);
  }

  template <typename... Pieces>
  absl::Status Fault(const Pieces&... pieces) const {
    return Invalid(file_->path().string(), ": ", subject_, " ", pieces...);
  }

  // The view lasts until the next call.
  absl::StatusOr<std::string_view> Bytes(uint64_t size) {
    if (size > static_cast<uint64_t>(file_->size() - position_)) {
      return Fault("is cut short: it needs ", size, " bytes from byte ", position_,
                   ", and the file has ", file_->size());
    }
    const auto count = static_cast<int64_t>(size);
    budget_.bytes -= count;
    if (budget_.bytes < 0) return Fault("takes the header past ", kMaxGgufHeaderBytes, " bytes");
    if (count > std::ssize(unread_)) {
      constexpr int64_t kChunk = 1 << 18;
      buffer_.resize(std::min(std::max(count, kChunk), file_->size() - position_));
      RETURN_IF_ERROR(file_->Read(position_, std::ssize(buffer_), buffer_.data()));
      unread_ = buffer_;
    }
    position_ += count;
    return std::exchange(unread_, unread_.substr(size)).substr(0, size);
  }

  template <typename T>
  absl::StatusOr<T> Number() {
    ASSIGN_OR_RETURN(const std::string_view bytes, Bytes(sizeof(T)));
    T number = 0;
    bytes.copy(reinterpret_cast<char*>(&number), sizeof(T));
    return number;
  }

  absl::StatusOr<int64_t> Count(std::string_view what, int64_t& left) {
    ASSIGN_OR_RETURN(const uint64_t count, Number<uint64_t>());
    if (count > static_cast<uint64_t>(left)) {
      return Fault("has ", count, " ", what, ", and there is room for ", left);
    }
    left -= static_cast<int64_t>(count);
    return count;
  }

  absl::StatusOr<std::string_view> Text() {
    ASSIGN_OR_RETURN(const uint64_t size, Number<uint64_t>());
    return Bytes(size);
  }

  absl::StatusOr<std::string> Name() {
    ASSIGN_OR_RETURN(const uint64_t size, Number<uint64_t>());
    if (size > kLongestName) {
      return Fault("has a name of ", size, " bytes, and the limit is ", kLongestName);
    }
    ASSIGN_OR_RETURN(const std::string_view name, Bytes(size));
    return std::string(name);
  }

  absl::Status ReadMagic() {
    ASSIGN_OR_RETURN(const std::string_view magic, Bytes(kGgufMagic.size()));
    if (magic != kGgufMagic) {
      return Invalid(file_->path().string(),
                     magic == "vers" ? ": a Git LFS pointer, not the weights; run git lfs pull"
                                     : ": not a GGUF file");
    }
    ASSIGN_OR_RETURN(const uint32_t version, Number<uint32_t>());
    if (version == 2 || version == 3) return absl::OkStatus();
    return Unsupported(file_->path().string(), ": ",
                       version % 0x10000 == 0 && version > 0 ? "a big-endian GGUF file"
                                                             : Cat("GGUF version ", version),
                       " is not supported; the versions are 2 and 3, little-endian");
  }

  template <typename T>
  absl::Status CopyNumber(JsonWriter& json) {
    ASSIGN_OR_RETURN(const T number, Number<T>());
    if constexpr (std::is_floating_point_v<T>) {
      std::isfinite(number) ? json.Number(number) : json.String(Cat(number));
    } else {
      json.Raw(Cat(+number));
    }
    return absl::OkStatus();
  }

  absl::Status CopyScalar(uint32_t type, JsonWriter& json) {
    switch (static_cast<ValueType>(std::min(type, 255U))) {
      case ValueType::kU8:
        return CopyNumber<uint8_t>(json);
      case ValueType::kI8:
        return CopyNumber<int8_t>(json);
      case ValueType::kU16:
        return CopyNumber<uint16_t>(json);
      case ValueType::kI16:
        return CopyNumber<int16_t>(json);
      case ValueType::kU32:
        return CopyNumber<uint32_t>(json);
      case ValueType::kI32:
        return CopyNumber<int32_t>(json);
      case ValueType::kU64:
        return CopyNumber<uint64_t>(json);
      case ValueType::kI64:
        return CopyNumber<int64_t>(json);
      case ValueType::kF32:
        return CopyNumber<float>(json);
      case ValueType::kF64:
        return CopyNumber<double>(json);
      case ValueType::kBool: {
        ASSIGN_OR_RETURN(const uint8_t value, Number<uint8_t>());
        json.Raw(value != 0 ? "true" : "false");
        return absl::OkStatus();
      }
      case ValueType::kString: {
        ASSIGN_OR_RETURN(const std::string_view text, Text());
        // JSON spells each of these in six bytes, and the limit is on memory.
        budget_.bytes -= 5 * std::ranges::count_if(text, [](uint8_t c) { return c < ' '; });
        if (budget_.bytes < 0) return Bytes(0).status();
        json.String(text);
        return absl::OkStatus();
      }
      case ValueType::kArray:
        return Fault("is an array of arrays, which is not supported");
    }
    return Fault("has a value of type ", type, ", which GGUF does not have");
  }

  absl::Status CopyValue(JsonWriter& json) {
    ASSIGN_OR_RETURN(const uint32_t type, Number<uint32_t>());
    if (type != static_cast<uint32_t>(ValueType::kArray)) return CopyScalar(type, json);
    ASSIGN_OR_RETURN(const uint32_t element, Number<uint32_t>());
    ASSIGN_OR_RETURN(const int64_t count, Count("values", budget_.values));
    json.BeginArray();
    for (int64_t i = 0; i < count; ++i) RETURN_IF_ERROR(CopyScalar(element, json));
    json.EndArray();
    return absl::OkStatus();
  }

  absl::StatusOr<Json> ReadMetadata(int64_t keys) {
    JsonWriter json;
    json.BeginObject();
    std::set<std::string> seen;
    for (int64_t i = 0; i < keys; ++i) {
      Reach("key number ", i);
      ASSIGN_OR_RETURN(const std::string key, Name());
      Reach("key ", Quote(key));
      if (!seen.insert(key).second) return Fault("is there twice");
      RETURN_IF_ERROR(CopyValue(json.Key(key)));
    }
    return Json::Parse(json.EndObject().Take(), file_->path().string());
  }

  absl::Status ReadType(StoredTensor& tensor) {
    ASSIGN_OR_RETURN(const uint32_t number, Number<uint32_t>());
    tensor.type_name = number < kTensorTypes.size() ? kTensorTypes[number] : Cat("number ", number);
    if (tensor.type_name == "F32") tensor.dtype = DType::kF32;
    if (tensor.type_name == "F16") tensor.dtype = DType::kF16;
    if (tensor.type_name == "BF16") tensor.dtype = DType::kBf16;
    const std::span<const GgufBlocks> known = SupportedGgufBlocks();
    const auto found = std::ranges::find(known, tensor.type_name, &GgufBlocks::name);
    if (found != known.end()) tensor.blocks = &*found;
    if (tensor.dtype || tensor.blocks != nullptr) return absl::OkStatus();
    const auto add_name = [](std::string* out, const GgufBlocks& type) { out->append(type.name); };
    return Unsupported(Fault("has type ", tensor.type_name).message(),
                       ", which is not supported; the types are F32, F16, BF16, ",
                       absl::StrJoin(known, ", ", add_name));
  }

  // Its offset is still from the start of the data.
  absl::StatusOr<StoredTensor> ReadTensor(int64_t alignment) {
    constexpr uint64_t kMostElements = uint64_t{1} << 48;
    StoredTensor tensor = {.file = file_};
    ASSIGN_OR_RETURN(const uint32_t rank, Number<uint32_t>());
    if (rank < 1 || rank > 4) return Fault("has ", rank, " dimensions, and must have 1 to 4");
    uint64_t elements = 1;
    for (uint32_t i = 0; i < rank; ++i) {
      ASSIGN_OR_RETURN(const uint64_t size, Number<uint64_t>());
      if (size == 0 || size > kMostElements / elements) return Fault("has a dimension of ", size);
      elements *= size;
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(size));
    }
    RETURN_IF_ERROR(ReadType(tensor));
    const int block = tensor.dtype ? 1 : tensor.blocks->coding.block;
    if (tensor.shape.back() % block != 0) {
      return Fault("has rows of ", tensor.shape.back(), ", which ", tensor.type_name,
                   "'s blocks of ", block, " do not divide");
    }
    tensor.bytes = static_cast<int64_t>(elements) / block *
                   (tensor.dtype ? SizeOf(*tensor.dtype) : tensor.blocks->bytes);
    ASSIGN_OR_RETURN(const uint64_t offset, Number<uint64_t>());
    if (offset > 8 * kMostElements || offset % alignment != 0) {
      return Fault("starts at ", offset, ", which is no place in data aligned to ", alignment);
    }
    tensor.offset = static_cast<int64_t>(offset);
    return tensor;
  }

  absl::Status Place(TensorIndex& tensors, int64_t data_start) {
    std::vector<TensorIndex::value_type*> in_order;
    for (auto& entry : tensors) in_order.push_back(&entry);
    std::ranges::stable_sort(in_order, {}, [](const auto* entry) { return entry->second.offset; });
    int64_t end = data_start;
    for (auto* entry : in_order) {
      auto& [name, tensor] = *entry;
      Reach("tensor ", Quote(name));
      tensor.offset += data_start;
      if (tensor.offset < end) return Fault("overlaps the one before it");
      end = tensor.offset + tensor.bytes;
      if (end <= file_->size()) continue;
      return Fault("is cut short: it ends at byte ", end, ", and the file has ", file_->size());
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<const File> file_;
  HeaderBudget& budget_;
  std::string subject_ = "the header";
  int64_t position_ = 0;
  std::string buffer_;
  std::string_view unread_;  // The part of it from `position_` on.
};

absl::StatusOr<GgufFile> ReadOneFile(const std::filesystem::path& path, const FileOpener& open,
                                     HeaderBudget& budget) {
  ASSIGN_OR_RETURN(File file, open(path));
  return HeaderReader(std::make_shared<const File>(std::move(file)), budget).Read();
}

}  // namespace

absl::StatusOr<GgufFile> GgufFile::Open(const std::filesystem::path& path, const FileOpener& open) {
  HeaderBudget budget;
  ASSIGN_OR_RETURN(GgufFile gguf, ReadOneFile(path, open, budget));
  ASSIGN_OR_RETURN(const int64_t count, gguf.metadata["split.count"].IntOr(1, 0, kMaxGgufSplits));
  if (count <= 1) return gguf;
  ASSIGN_OR_RETURN(const int64_t own, gguf.metadata["split.no"].IntOr(0, 0, count - 1));
  const std::vector<std::string> names = GgufSplitsOf(path.string());
  if (own != 0 || std::ssize(names) != count) {
    return Invalid(path.string(), ": it is part ", own + 1, " of ", count,
                   "; name the first, which must end in ", GgufSplitSuffix(1, count));
  }
  for (int64_t i = 1; i < count; ++i) {
    ASSIGN_OR_RETURN(GgufFile part, ReadOneFile(names[i], open, budget));
    RETURN_IF_ERROR(part.metadata["split.no"].Int(i, i).status());
    RETURN_IF_ERROR(part.metadata["split.count"].Int(count, count).status());
    gguf.tensors.merge(part.tensors);
    if (part.tensors.empty()) continue;
    return Invalid(names[i], ": tensor ", Quote(part.tensors.begin()->first),
                   " is in an earlier part too");
  }
  const Json total = gguf.metadata["split.tensors.count"];
  const int64_t found = std::ssize(gguf.tensors);
  if (total.IntOr(found, found, found).ok()) return gguf;
  return Invalid(total.Where(), " is ", total.Brief(), ", and the parts have ", found);
}

}  // namespace sardine::model
