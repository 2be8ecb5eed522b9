#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/formats/stored_tensor.h"

namespace sardine::model {

// A hash of a tensor's stored bytes, made while they are loaded, at the speed of memory. It is a
// sum over rows, so neither the order nor the size of the reads counts, which differ between
// backends. It is no defence against a tensor that was made to collide.
class TensorDigest {
 public:
  explicit TensorDigest(StoredTensor tensor);

  // `bytes` are those from `offset` on, within the tensor. Rows that it has seen are passed over,
  // and so are parts of rows. Thread-safe.
  void Add(int64_t offset, std::string_view bytes);

  // Reads the rows that it has not seen.
  absl::StatusOr<uint64_t> Finish();

 private:
  const StoredTensor tensor_;
  const int64_t row_bytes_;
  std::vector<std::atomic<bool>> seen_;  // By row.
  std::atomic<uint64_t> sum_ = 0;
};

}  // namespace sardine::model
