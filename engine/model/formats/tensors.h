#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace sardine::model {

// Some formats store the rows of queries and keys so that RoPE would turn neighbours together. We
// turn row j of a head with row j + head / 2, and so read them in that order.
struct Pairing {
  int64_t rows = 0;  // The first so many are stored like that.
  int head = 0;

  constexpr int64_t StoredRow(int64_t row) const {
    if (row >= rows) return row;
    const int64_t own = row % head;
    return row - own + own % (head / 2) * 2 + own / (head / 2);
  }
};

// Weights by name. Each is asked for with the shape that the config implies, and errors name it.
// A quantized module goes by the name that its plain weights would have.
class Tensors {
 public:
  struct Part {
    std::string name;
    int64_t rows;
    // Unless `count` is 0, the tensor is [count, rows, columns], and this is one of its matrices.
    int index = 0;
    int count = 0;
    Pairing pairing = {};
  };

  virtual ~Tensors() = default;

  virtual bool Has(const std::string& name) const = 0;

  // The parts as one matrix, each below the one before.
  virtual absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                                      int64_t columns) = 0;

  // A matrix that is stored as [columns, rows].
  virtual absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) = 0;

  virtual absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) = 0;

  // Whether two tensors that exist are plain, and have the same type and bytes.
  virtual absl::StatusOr<bool> Equal(const std::string& a, const std::string& b) = 0;

  // Refuses a tensor whose name starts with `prefix` and that nobody has asked for: it belongs to
  // a feature that we would otherwise leave out in silence.
  virtual absl::Status RefuseUnused(const std::string& prefix) = 0;
};

}  // namespace sardine::model
