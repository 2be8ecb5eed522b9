#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model/formats/tensors.h"
#include "engine/model/layers/norm.h"
#include "engine/model/layers/tensor_names.h"
#include "engine/model/shares/share.h"
#include "kernels/backend.h"

namespace sardine::model {

// What each matrix is rounded to, by its tensor's name and the type that it is read in.
using QuantizationRule =
    std::function<kernels::Quantization(const std::string& tensor, DType dtype)>;

// Modules that share an input, and become one matrix. Their names lack ".weight".
using Modules = std::vector<Tensors::Part>;

// A module for each of `names`. The size that goes with an empty name is added to the one before.
Modules ModulesOf(const std::string& prefix, std::span<const std::string_view> names,
                  std::initializer_list<int> sizes);

// The parts of one module that has so many rows of each. With several `runs`, each run has a share
// of every part.
Modules Split(const std::string& module, std::initializer_list<int> sizes, int runs = 1);

// A matrix that an adapter may add to. Its modules' names lack the checkpoint's base.
struct Site {
  Modules modules;
  int inputs = 0;
  bool gated = false;
  std::optional<Share> own = {};  // The rows that this rank holds. By default all.

  Share Held() const { return own.value_or(Share::All(static_cast<int>(rows()))); }
  // Of the whole matrix.
  int64_t rows() const {
    int64_t sum = 0;
    for (const Tensors::Part& module : modules) sum += module.rows;
    return sum;
  }
};

struct LinearOptions {
  bool bias = false;
  kernels::Activation activation = kernels::Activation::kNone;
  bool gated = false;
  bool exact = false;  // Whether it is never rounded, being small and deciding much.
};

// Takes modules from a checkpoint to a backend, in the manner of one family.
struct WeightLoader {
  Tensors& tensors;
  kernels::WeightStore& store;
  TensorNames names;
  NormConfig norms;
  QuantizationRule quantization_of;
  float residual_multiplier = 1;
  int max_rows = 0;  // In a step.
  std::string base;  // Which of the names' bases the checkpoint has.
  // Unless it is null, LoadLinear lists its matrices here, and they must take a step's rows.
  std::vector<Site>* sites = nullptr;

  // The same, but for the store.
  WeightLoader Into(kernels::WeightStore& other) const {
    return {tensors,  other, names, norms, quantization_of, residual_multiplier,
            max_rows, base,  sites};
  }

  absl::StatusOr<kernels::MatrixSource> Read(Modules modules, int inputs,
                                             const LinearOptions& options = {}) const;
  absl::StatusOr<kernels::Owned<kernels::Matrix>> LoadLinear(
      Modules modules, int inputs, const LinearOptions& options = {}) const;
  // The same, for those of its rows alone.
  absl::StatusOr<kernels::Owned<kernels::Matrix>> LoadShare(
      const Share& rows, Modules modules, int inputs, const LinearOptions& options = {}) const;
  // [rows, width], and never transposed. Unless `softcap` is 0, it limits the table's products.
  absl::StatusOr<kernels::MatrixSource> ReadTable(const std::string& module, int rows, int width,
                                                  float softcap = 0) const;
  absl::StatusOr<kernels::Owned<kernels::Matrix>> LoadTable(const std::string& module, int rows,
                                                            int width) const;
  absl::StatusOr<kernels::Owned<kernels::Rows>> LoadRow(const std::string& tensor, int size) const {
    return LoadRow(tensor, Share::All(size));
  }
  absl::StatusOr<kernels::Owned<kernels::Rows>> LoadRow(const std::string& tensor,
                                                        const Share& entries) const;
  // Its result is divided by `divisor`.
  absl::StatusOr<Norm> LoadNorm(const std::string& module, int size, float divisor = 1) const;
  // The same, for a norm that reads the residual.
  absl::StatusOr<Norm> LoadResidualNorm(const std::string& module, int size,
                                        float divisor = 1) const;
};

}  // namespace sardine::model
