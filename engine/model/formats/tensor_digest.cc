#include "engine/model/formats/tensor_digest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string>
#include <utility>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::model {
namespace {

// SplitMix64's step. It is one to one, so a change within one word always changes a row's hash.
constexpr uint64_t Scramble(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Words are dealt to four chains, which a processor runs side by side. Zeros fill the last block.
uint64_t HashOfRow(int64_t index, std::string_view row) {
  static_assert(std::endian::native == std::endian::little);
  using Block = std::array<uint64_t, 4>;
  Block chains = {};
  const auto take = [&](size_t size) {
    Block words = {};
    std::memcpy(words.data(), row.data(), size);
    row.remove_prefix(size);
    for (size_t i = 0; i < words.size(); ++i) chains[i] = Scramble(chains[i] ^ words[i]);
  };
  while (row.size() >= sizeof(Block)) take(sizeof(Block));
  if (!row.empty()) take(row.size());
  uint64_t hash = Scramble(index);
  for (const uint64_t chain : chains) hash = Scramble(hash ^ chain);
  return hash;
}

// A row is the last dimension, or the last two of four, as in MXFP4's stacks of blocks.
int64_t RowBytesOf(const StoredTensor& tensor) {
  const int64_t rank = std::ssize(tensor.shape);
  int64_t bytes = tensor.bytes;
  for (int64_t i = 0; i < std::min<int64_t>(rank - 1, 2); ++i)
    bytes /= std::max<int64_t>(1, tensor.shape[i]);
  const bool exact = bytes > 0 && tensor.bytes % bytes == 0;
  return exact ? bytes : std::max<int64_t>(1, tensor.bytes);
}

}  // namespace

TensorDigest::TensorDigest(StoredTensor tensor)
    : tensor_(std::move(tensor)),
      row_bytes_(RowBytesOf(tensor_)),
      seen_(tensor_.bytes / row_bytes_) {}

void TensorDigest::Add(int64_t offset, std::string_view bytes) {
  const int64_t end = (offset + std::ssize(bytes)) / row_bytes_;
  uint64_t sum = 0;
  for (int64_t row = CeilDiv(offset, row_bytes_); row < end; ++row) {
    if (seen_[row].exchange(true, std::memory_order_relaxed)) continue;
    sum += HashOfRow(row, bytes.substr(row * row_bytes_ - offset, row_bytes_));
  }
  sum_ += sum;
}

absl::StatusOr<uint64_t> TensorDigest::Finish() {
  std::string bytes;
  for (int64_t row = 0; row < std::ssize(seen_); ++row) {
    if (seen_[row]) continue;
    bytes.resize(row_bytes_);
    RETURN_IF_ERROR(
        tensor_.file->Read(tensor_.offset + row * row_bytes_, row_bytes_, bytes.data()));
    Add(row * row_bytes_, bytes);
  }
  return sum_.load();
}

}  // namespace sardine::model
