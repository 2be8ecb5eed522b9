#include "engine/model/random_weights.h"

#include "kernels/pieces.h"
#include "kernels/synthetic.h"

namespace sardine::model {
namespace {

class RandomTensors final : public Tensors {
 public:
  RandomTensors(DType dtype, std::span<const kernels::Coding> codings)
      : dtype_(dtype), codings_(codings) {}

  bool Has(const std::string& /*name*/) const override { return true; }

  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override {
    if (!codings_.empty()) return Coded(parts, static_cast<int>(columns));
    int rows = 0;
    for (const Part& part : parts) rows += static_cast<int>(part.rows);
    return kernels::RandomMatrix(rows, static_cast<int>(columns), dtype_, false, false, ++seed_)
        .weights;
  }

  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override {
    return Stack({&part, 1}, columns);
  }

  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) override {
    return kernels::RandomFloats(size, ++seed_, name.ends_with(".bias") ? 1 : 2);
  }

  absl::StatusOr<bool> Equal(const std::string& /*a*/, const std::string& /*b*/) override {
    return true;
  }

  absl::Status RefuseUnused(const std::string& /*prefix*/) override { return absl::OkStatus(); }

 private:
  kernels::TensorSource Coded(std::span<const Part> parts, int columns) {
    std::vector<kernels::TensorSource> sources;
    for (const Part& part : parts) {
      const kernels::Coding& coding = codings_[matrices_++ % codings_.size()];
      const bool ordered = matrices_ % 3 == 0 && coding.levels != kernels::Levels::kE4M3;
      sources.push_back(kernels::RandomCodes(coding, part.rows, columns, ++seed_, ordered));
    }
    return kernels::Stacked(sources);
  }

  DType dtype_;
  std::span<const kernels::Coding> codings_;
  size_t matrices_ = 0;
  uint64_t seed_ = 0;
};

}  // namespace

absl::StatusOr<ModelWeights> RandomWeights(const ModelConfig& config, DType dtype,
                                           kernels::Backend& backend, int max_rows,
                                           kernels::Quantization quantization,
                                           std::span<const kernels::Coding> codings) {
  RandomTensors tensors(dtype, codings);
  return LoadWeights(config, max_rows, tensors, backend, quantization);
}

}  // namespace sardine::model
