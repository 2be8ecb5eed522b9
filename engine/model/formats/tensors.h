#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace sardine::model {

// We rotate the first rows of a head of queries or keys, row j with row j + rotated / 2. Some
// models store them otherwise, and we read them in our order.
struct Pairing {
  int64_t rows = 0;  // The first so many are stored like that.
  int head = 0;
  int rotated = head;
  bool neighbours = true;  // Whether those that turn together are stored side by side.
  int first = 0;           // Where the rotated ones start in a stored head.

  constexpr int64_t StoredRow(int64_t row) const {
    if (row >= rows) return row;
    const int64_t own = row % head;
    if (own >= rotated) return own < rotated + first ? row - rotated : row;
    return row - own + first + (neighbours ? own % (rotated / 2) * 2 + own / (rotated / 2) : own);
  }
};

// Some rows of a tensor that fuses several matrices: of each `period`, `run` rows from `first` on.
struct Selection {
  int64_t stored_rows = 0;  // 0 for no selection.
  int64_t period = 0;
  int64_t first = 0;
  int64_t run = 0;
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
    Pairing pairing = {};  // At most one of these two is set.
    Selection selection = {};

    int64_t StoredRows() const { return selection.stored_rows == 0 ? rows : selection.stored_rows; }
    int64_t StoredRow(int64_t row) const {
      if (selection.stored_rows == 0) return pairing.StoredRow(row);
      return row / selection.run * selection.period + selection.first + row % selection.run;
    }
  };

  virtual ~Tensors() = default;

  virtual bool Has(const std::string& name) const = 0;
  virtual bool HasShape(const std::string& /*name*/, std::span<const int64_t> /*shape*/) const {
    return false;
  }

  // The parts as one matrix, each below the one before.
  virtual absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                                      int64_t columns) = 0;

  // A matrix that is stored as [columns, rows].
  virtual absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) = 0;

  virtual absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) = 0;
  // A small [rows, columns] tensor, which may be stored flat, or with more dimensions of 1.
  virtual absl::StatusOr<std::vector<float>> Array(const std::string& name, int64_t rows,
                                                   int64_t columns) {
    return Vector(name, rows * columns);
  }

  // Whether two tensors that exist are plain, and have the same type and bytes.
  virtual absl::StatusOr<bool> Equal(const std::string& a, const std::string& b) = 0;

  // Refuses a tensor whose name starts with `prefix` and that nobody has asked for: it belongs to
  // a feature that we would otherwise leave out in silence.
  virtual absl::Status RefuseUnused(const std::string& prefix) = 0;
  // Exempts from that the tensors that start so, which are known to have no part in the answer.
  virtual void Skip(const std::string& /*prefix*/) {}
};

}  // namespace sardine::model
