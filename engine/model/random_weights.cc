#include "engine/model/random_weights.h"

#include "kernels/synthetic.h"

namespace sardine::model {
namespace {

class RandomTensors final : public Tensors {
 public:
  explicit RandomTensors(DType dtype) : dtype_(dtype) {}

  bool Has(const std::string& /*name*/) const override { return true; }

  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override {
    int rows = 0;
    for (const Part& part : parts) rows += static_cast<int>(part.rows);
    return kernels::RandomMatrix(rows, static_cast<int>(columns), dtype_, false, false, ++seed_)
        .weights;
  }

  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override {
    return Stack({&part, 1}, columns);
  }

  absl::StatusOr<kernels::TensorSource> OneOf(const Part& part, int64_t columns, int /*index*/,
                                              int /*count*/) override {
    return Stack({&part, 1}, columns);
  }

  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) override {
    return kernels::RandomFloats(size, ++seed_, name.ends_with(".bias") ? 1 : 2);
  }

  absl::StatusOr<bool> Equal(const std::string& /*a*/, const std::string& /*b*/) const override {
    return true;
  }

  absl::Status RefuseUnused(const std::string& /*prefix*/) const override {
    return absl::OkStatus();
  }

 private:
  DType dtype_;
  uint64_t seed_ = 0;
};

}  // namespace

absl::StatusOr<ModelWeights> RandomWeights(const ModelConfig& config, DType dtype,
                                           kernels::Backend& backend, int max_rows,
                                           kernels::Quantization quantization) {
  RandomTensors tensors(dtype);
  return LoadWeights(config, max_rows, tensors, backend, quantization);
}

}  // namespace sardine::model
