// What shards compute between them. With a cut that is not divided, these only pass a call on.
#pragma once

#include <utility>

#include "base/status.h"
#include "engine/model/layers/activations.h"
#include "engine/model/layers/weight_loader.h"
#include "engine/model/shares/share.h"

namespace sardine::model {

// Rows of which each shard computes some columns, and then gets all.
class Gathered {
 public:
  explicit Gathered(Cut cut) : cut_(std::move(cut)) {}

  const Cut& cut() const { return cut_; }
  const Share& share() const { return cut_.own; }

  // For up to `count` rows of that type. Others may use the same room between two gathers.
  void Reserve(Activations& activations, int count, DType dtype) {
    if (cut_.divided()) own_ = activations.Reserve("share", count, share().size(), dtype);
  }
  // Where this shard's columns of `all` are to be computed.
  kernels::Rows OwnOf(kernels::Rows all) const {
    return cut_.divided() ? own_->First(all.count) : all;
  }
  void Gather(kernels::Backend& backend, kernels::Rows all) const {
    if (cut_.divided()) backend.Gather(OwnOf(all), cut_.shares, all);
  }

  // As the backend's, for weights that are this shard's share or else whole.

  void Linear(kernels::Backend& backend, kernels::Rows in, const kernels::Matrix& matrix,
              kernels::Rows out) const {
    if (matrix.outputs == share().whole()) return backend.Linear(in, matrix, out);
    backend.Linear(in, matrix, OwnOf(out));
    Gather(backend, out);
  }
  void Embed(kernels::Backend& backend, const kernels::Matrix& table,
             const kernels::EmbedArgs& args, kernels::Rows out) const {
    if (table.inputs == share().whole()) return backend.Embed(table, args, out);
    if (args.add) CopyShare(backend, out, share(), OwnOf(out));
    backend.Embed(table, args, OwnOf(out));
    Gather(backend, out);
  }

  static void CopyShare(kernels::Backend& backend, kernels::Rows all, const Share& columns,
                        kernels::Rows own) {
    int done = 0;
    for (const kernels::Range run : columns.runs()) {
      backend.Gate(all, {}, {.columns = run, .shift = done - run.begin}, own);
      done += run.size();
    }
  }

 private:
  Cut cut_;
  const kernels::Rows* own_ = nullptr;
};

// A product of which each shard holds some outputs, and gets all.
class GatheredProduct {
 public:
  GatheredProduct(int outputs, kernels::GroupPlace place) : result_(CutOf(outputs, place)) {}

  explicit operator bool() const { return static_cast<bool>(matrix_); }

  absl::Status Load(const WeightLoader& loader, Modules modules, int inputs,
                    const LinearOptions& options = {}) {
    const Share& own = result_.share();
    ASSIGN_OR_RETURN(matrix_, loader.LoadShare(options.gated ? own.Then(own) : own,
                                               std::move(modules), inputs, options));
    return absl::OkStatus();
  }
  // It needs no weights. `dtype` is that of the results.
  void Reserve(Activations& activations, DType dtype) {
    result_.Reserve(activations, activations.rows(), dtype);
  }
  void Run(kernels::Backend& backend, kernels::Rows in, kernels::Rows out) const {
    result_.Linear(backend, in, *matrix_, out);
  }

 private:
  Gathered result_;
  kernels::Owned<kernels::Matrix> matrix_;
};

}  // namespace sardine::model
