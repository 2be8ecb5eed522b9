#pragma once

#include <string>

#include "engine/model/layers/activations.h"
#include "engine/model/layers/weight_loader.h"

namespace sardine::model {

class SharedAttention;
class StateLayout;

// What a model's layers work in and keep. All of it must outlive them.
struct LayerMemory {
  Activations& activations;
  SharedAttention& attention;
  StateLayout& state;
};

// The half of a layer that lets a sequence's rows see each other.
class Mixer {
 public:
  virtual ~Mixer() = default;

  // `prefix` starts the names of the layer's tensors.
  virtual absl::Status Load(const WeightLoader& loader, const std::string& prefix) = 0;
  // It needs no weights. `kept_rows` is the most that KeepOutputRows will keep.
  virtual void Reserve(const LayerMemory& memory, int kept_rows) = 0;

  // As far as later steps need of every row. It leaves its input as it is.
  virtual void Start(const Step& step) const = 0;
  // Sets aside what Start has found for the step's `count` output rows, for a narrowed step.
  virtual void KeepOutputRows(const Step& step, int count) const = 0;
  virtual void Finish(const Step& step) const = 0;
};

// The rows that a mixer's Start leaves for its Finish.
class CarriedRows {
 public:
  void Reserve(Activations& activations, const std::string& name, int kept_rows, int width,
               DType dtype) {
    all_ = activations.Reserve(name, activations.rows(), width, dtype);
    kept_ = activations.Reserve("kept " + name, kept_rows, width, dtype);
  }
  void Keep(const Step& step, int count) const {
    step.backend.GatherOutputs(all_->First(step.rows()), 0, kept_->First(count));
  }
  kernels::Rows Of(const Step& step) const {
    return (step.narrowed ? kept_ : all_)->First(step.rows());
  }

 private:
  const kernels::Rows* all_ = nullptr;
  const kernels::Rows* kept_ = nullptr;
};

}  // namespace sardine::model
