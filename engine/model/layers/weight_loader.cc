#include "engine/model/layers/weight_loader.h"

#include <numeric>

#include "base/status.h"
#include "engine/model/shares/sources.h"

namespace sardine::model {

Modules ModulesOf(const std::string& prefix, std::span<const std::string_view> names,
                  std::initializer_list<int> sizes) {
  Modules modules;
  const auto* name = names.data();
  for (const int size : sizes) {
    if (!name->empty()) modules.push_back({Cat(prefix, *name), 0});
    modules.back().rows += size;
    ++name;
  }
  return modules;
}

Modules Split(const std::string& module, std::initializer_list<int> sizes, int runs) {
  Modules parts;
  const int64_t rows = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  Selection selection = {rows, rows / runs};
  for (const int size : sizes) {
    selection.run = size / runs;
    parts.push_back({.name = module, .rows = size, .selection = selection});
    selection.first += selection.run;
  }
  return parts;
}

absl::StatusOr<kernels::MatrixSource> WeightLoader::Read(Modules modules, int inputs,
                                                         const LinearOptions& options) const {
  kernels::MatrixSource source = {.gated = options.gated, .activation = options.activation};
  for (Tensors::Part& module : modules) {
    if (options.bias) {
      ASSIGN_OR_RETURN(const std::vector<float> bias,
                       tensors.Vector(module.name + ".bias", module.StoredRows()));
      for (int64_t row = 0; row < module.rows; ++row) {
        source.bias.push_back(bias[module.StoredRow(row)]);
      }
    }
    module.name += ".weight";
  }
  ASSIGN_OR_RETURN(source.weights, names.transposed ? tensors.Transposed(modules[0], inputs)
                                                    : tensors.Stack(modules, inputs));
  if (!options.exact) source.quantization = quantization_of(modules[0].name, source.weights.dtype);
  return source;
}

absl::StatusOr<kernels::Owned<kernels::Matrix>> WeightLoader::LoadLinear(
    Modules modules, int inputs, const LinearOptions& options) const {
  const Share all = Site{modules}.Held();
  return LoadShare(all, std::move(modules), inputs, options);
}

absl::StatusOr<kernels::Owned<kernels::Matrix>> WeightLoader::LoadShare(
    const Share& rows, Modules modules, int inputs, const LinearOptions& options) const {
  ASSIGN_OR_RETURN(kernels::MatrixSource source, Read(modules, inputs, options));
  if (sites != nullptr) {
    for (Tensors::Part& module : modules) module.name.erase(0, base.size());
    source.site = static_cast<int>(sites->size());
    sites->push_back({std::move(modules), inputs, options.gated, rows});
  }
  return store.LoadMatrix(ShareOfRows(std::move(source), rows));
}

absl::StatusOr<kernels::MatrixSource> WeightLoader::ReadTable(const std::string& module, int rows,
                                                              int width, float softcap) const {
  const Tensors::Part table = {module + ".weight", rows};
  kernels::MatrixSource source;
  ASSIGN_OR_RETURN(source.weights, tensors.Stack({&table, 1}, width));
  source.quantization = quantization_of(table.name, source.weights.dtype);
  if (softcap > 0) {
    source.activation = kernels::Activation::kTanh;
    source.cap = softcap;
  }
  return source;
}

absl::StatusOr<kernels::Owned<kernels::Matrix>> WeightLoader::LoadTable(const std::string& module,
                                                                        int rows, int width) const {
  ASSIGN_OR_RETURN(const kernels::MatrixSource source, ReadTable(module, rows, width));
  return store.LoadMatrix(source);
}

absl::StatusOr<kernels::Owned<kernels::Rows>> WeightLoader::LoadRow(const std::string& tensor,
                                                                    const Share& entries) const {
  ASSIGN_OR_RETURN(const std::vector<float> values, tensors.Array(tensor, entries.whole(), 1));
  return kernels::Upload(store, entries.Of(values));
}

absl::StatusOr<Norm> WeightLoader::LoadNorm(const std::string& module, int size,
                                            float divisor) const {
  // The oldest checkpoints have TensorFlow's names.
  const bool old = !tensors.Has(module + ".weight") && tensors.Has(module + ".gamma");
  Norm norm = {.epsilon = norms.epsilon, .centered = norms.centered};
  ASSIGN_OR_RETURN(std::vector<float> values,
                   tensors.Vector(module + (old ? ".gamma" : ".weight"), size));
  for (float& value : values) value = (norms.adds_one ? value + 1 : value) / divisor;
  ASSIGN_OR_RETURN(norm.weight, kernels::Upload(store, values));
  if (!norms.bias) return norm;
  ASSIGN_OR_RETURN(values, tensors.Vector(module + (old ? ".beta" : ".bias"), size));
  for (float& value : values) value /= divisor;
  ASSIGN_OR_RETURN(norm.bias, kernels::Upload(store, values));
  return norm;
}

// x / sqrt(mean(x^2) + e) stays the same when x is divided by m and e by m^2.
absl::StatusOr<Norm> WeightLoader::LoadResidualNorm(const std::string& module, int size,
                                                    float divisor) const {
  ASSIGN_OR_RETURN(Norm norm, LoadNorm(module, size, divisor));
  norm.epsilon /= residual_multiplier * residual_multiplier;
  return norm;
}

}  // namespace sardine::model
