#pragma once

#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels::gpu {

// Random experts, with the rows that they work in.
class Mixture {
 public:
  struct Shape {
    int experts = 0;
    int chosen = 0;
    int width = 0;
    int intermediate = 0;
    int rows = 0;  // The most.
  };

  Mixture(Backend& backend, const Shape& shape) : backend_(backend), shape_(shape) {
    const DType dtype = backend.OperandType();
    ExpertsSource source = RandomExperts(shape.experts, shape.width, shape.intermediate, dtype, 1);
    source.routing.chosen = shape.chosen;
    source.max_rows = shape.rows;
    experts_ = backend.LoadExperts(source).value();
    const int routes = shape.rows * shape.chosen;
    inputs_ = backend.Allocate(routes, shape.width, dtype).value();
    mlp_ = backend.Allocate(routes, shape.intermediate, dtype).value();
    outputs_ = backend.Allocate(routes, shape.width, DType::kF32).value();
    in_ = RowsOf(backend, RandomFloats(shape.rows * shape.width, 2), shape.width, dtype);
    scores_ = RowsOf(backend, RandomFloats(shape.rows * shape.experts, 3), shape.experts);
    out_ = backend.Allocate(shape.rows, shape.width, DType::kF32).value();
  }

  Rows scores() const { return scores_; }

  // Within a step.
  void Mix(Rows in, Rows scores, Rows out) const {
    backend_.MixExperts(in, scores, *experts_, {inputs_, mlp_, outputs_}, out);
  }

  // A step over the last of its own rows.
  void Run(int rows) const {
    const int first = shape_.rows - rows;
    RunStep(backend_,
            [&] { Mix(in_->Slice(first, rows), scores_->Slice(first, rows), out_->First(rows)); });
  }

  std::vector<float> Result(int rows) const {
    Run(rows);
    return backend_.Read(out_->First(rows));
  }

 private:
  Backend& backend_;
  Shape shape_;
  Owned<Experts> experts_;
  Owned<Rows> inputs_;
  Owned<Rows> mlp_;
  Owned<Rows> outputs_;
  Owned<Rows> in_;
  Owned<Rows> scores_;
  Owned<Rows> out_;
};

}  // namespace sardine::kernels::gpu
