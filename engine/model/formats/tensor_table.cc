#include "engine/model/formats/tensor_table.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/integers.h"
#include "base/status.h"

namespace sardine::model {
namespace {

std::span<const int64_t> WithoutLeadingOnes(std::span<const int64_t> shape) {
  while (!shape.empty() && shape.front() == 1) shape = shape.subspan(1);
  return shape;
}

// A word has one number or two.
bool AllFinite(std::span<const uint32_t> words, DType dtype) {
  const uint32_t exponents = dtype == DType::kF32    ? 0x7F800000
                             : dtype == DType::kBf16 ? 0x7F807F80
                                                     : 0x7C007C00;
  const uint32_t signs = dtype == DType::kF32 ? 0x80000000 : 0x80008000;
  // One more carries into the sign only from an exponent that is all ones.
  const uint32_t ones = exponents & ~(exponents << 1);
  uint32_t sums = 0;
  for (const uint32_t word : words) sums |= (word & exponents) + ones;
  return (sums & signs) == 0;
}

}  // namespace

std::string ShapeText(std::span<const int64_t> shape) {
  return Cat("[", absl::StrJoin(shape, ", ").substr(0, 80), "]");
}

absl::Status TensorReader::Read(int64_t offset, int64_t size, void* out) const {
  SARDINE_CHECK(offset + size <= bytes);
  RETURN_IF_ERROR(tensor.file->Read(tensor.offset + start + offset, size, out));
  digest->Add(start + offset, {static_cast<const char*>(out), static_cast<size_t>(size)});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::byte>> TensorReader::ReadAll() const {
  std::vector<std::byte> all(bytes);
  RETURN_IF_ERROR(Read(0, bytes, all.data()));
  return all;
}

std::string TensorReader::Where() const {
  return Cat(tensor.file->path().string(), ": tensor ", QuoteIfOdd(name));
}

bool TensorReader::HasShape(std::span<const int64_t> wanted) const {
  return std::ranges::equal(WithoutLeadingOnes(shape), WithoutLeadingOnes(wanted));
}

absl::Status TensorReader::ExpectShape(std::initializer_list<int64_t> wanted) const {
  if (HasShape(wanted)) return absl::OkStatus();
  std::vector<int64_t> whole(tensor.shape.begin(), tensor.shape.end() - std::ssize(shape));
  whole.insert(whole.end(), wanted);
  return Invalid(Where(), " has shape ", ShapeText(tensor.shape),
                 ", and the model's config implies ", ShapeText(whole));
}

absl::Status TensorReader::ExpectType(std::string_view allowed) const {
  const std::string& type = tensor.type_name;
  if (type.find(' ') == std::string::npos &&
      Cat(" ", allowed, " ").find(Cat(" ", type, " ")) != std::string::npos) {
    return absl::OkStatus();
  }
  return Unsupported(Where(), " has type ", Quote(type), ", and must be ",
                     absl::StrReplaceAll(std::string(allowed), {{" ", " or "}}));
}

absl::StatusOr<TensorReader> TensorTable::Take(const std::string& name, StackPlace place) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return Invalid(listing_.string(), ": tensor ", name, " is missing");
  const StoredTensor& tensor = found->second;
  std::shared_ptr<TensorDigest>& digest = taken_[name];
  if (digest == nullptr) digest = std::make_shared<TensorDigest>(tensor);
  TensorReader reader = {name, tensor, digest, tensor.shape, 0, tensor.bytes};
  if (place.count == 0) return reader;
  if (tensor.shape.empty() || tensor.shape.front() != place.count) {
    return Invalid(reader.Where(), " has shape ", ShapeText(tensor.shape),
                   ", and the model's config implies a stack of ", place.count);
  }
  reader.shape.erase(reader.shape.begin());
  reader.bytes /= place.count;
  reader.start = place.index * reader.bytes;
  return reader;
}

std::set<std::string> TensorTable::TakenBy(ReadShare share) const {
  std::set<std::string> own;
  std::vector<int64_t> bytes(share.readers);
  for (const auto& [name, digest] : taken_) {
    const auto least = std::ranges::min_element(bytes);
    *least += tensors_.at(name).bytes;
    if (least - bytes.begin() == share.reader) own.insert(name);
  }
  return own;
}

absl::StatusOr<std::string> TensorTable::Digest() const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> hashes, Hashes({}));
  return Digest(hashes);
}

absl::StatusOr<std::vector<uint64_t>> TensorTable::Hashes(ReadShare share) const {
  const std::set<std::string> own = TakenBy(share);
  std::vector<uint64_t> hashes;
  for (const auto& [name, digest] : taken_) {
    ASSIGN_OR_RETURN(hashes.emplace_back(), own.contains(name) ? digest->Finish() : uint64_t{0});
  }
  return hashes;
}

std::string TensorTable::Digest(std::span<const uint64_t> hashes) const {
  SARDINE_CHECK(hashes.size() == taken_.size());
  std::string all;
  auto hash = hashes.begin();
  for (const auto& [name, digest] : taken_) {
    const StoredTensor& tensor = tensors_.at(name);
    all +=
        Cat(name, " ", tensor.type_name, " ", absl::StrJoin(tensor.shape, ","), " ", *hash++, "\n");
  }
  return all;
}

absl::Status TensorTable::CheckTaken(ReadShare share) const {
  constexpr int64_t kChunkBytes = 1 << 18;
  std::vector<uint32_t> words;
  for (const std::string& name : TakenBy(share)) {
    const TensorReader reader = {name, tensors_.at(name)};
    const StoredTensor& tensor = reader.tensor;
    for (int64_t done = 0; done < tensor.bytes; done += kChunkBytes) {
      const int64_t size = std::min(kChunkBytes, tensor.bytes - done);
      words.resize(CeilDiv<int64_t>(size, sizeof(uint32_t)));
      words.back() = 0;
      RETURN_IF_ERROR(tensor.file->Read(tensor.offset + done, size, words.data()));
      if (tensor.dtype && !AllFinite(words, *tensor.dtype)) {
        return Invalid(reader.Where(), " has a number that is not finite");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
