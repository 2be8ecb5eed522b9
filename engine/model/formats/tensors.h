#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace sardine::model {

// Weights by name. Each is asked for with the shape that the config implies, and errors name it.
class Tensors {
 public:
  struct Part {
    std::string name;
    int64_t rows;
  };

  virtual ~Tensors() = default;

  virtual bool Has(const std::string& name) const = 0;

  // The parts as one matrix, each below the one before.
  virtual absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                                      int64_t columns) = 0;

  // A matrix that is stored as [columns, rows].
  virtual absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) = 0;

  // One of the matrices of a tensor that is stored as [count, rows, columns].
  virtual absl::StatusOr<kernels::TensorSource> OneOf(const Part& part, int64_t columns, int index,
                                                      int count) = 0;

  virtual absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) = 0;

  // Whether two tensors that exist have the same type and bytes.
  virtual absl::StatusOr<bool> Equal(const std::string& a, const std::string& b) const = 0;

  // Refuses a tensor whose name starts with `prefix` and that nobody has asked for: it belongs to
  // a feature that we would otherwise leave out in silence.
  virtual absl::Status RefuseUnused(const std::string& prefix) const = 0;
};

}  // namespace sardine::model
