// The cases' inputs. They share no code with kernels/synthetic.h, so that only a change of the
// arithmetic can change a golden hash.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/model/formats/tensors.h"

namespace sardine::golden {

// Random numbers that depend on a name alone. Only integers go into them.
class Numbers {
 public:
  explicit Numbers(std::string_view name);

  int32_t Below(int32_t end) { return static_cast<int32_t>(Next() % end); }
  std::vector<int32_t> Tokens(int count, int32_t vocabulary);
  // Bell-shaped, with a deviation of about `scale`. One in 64 is four times as large.
  std::vector<float> Floats(int64_t count, float scale);

 private:
  uint64_t Next();

  uint64_t state_ = 0;
};

// A checkpoint that has any tensor. Its products keep a row's size, times `gain`.
class MadeUpTensors final : public model::Tensors {
 public:
  MadeUpTensors(std::string seed, DType dtype, float gain)
      : seed_(std::move(seed)), dtype_(dtype), gain_(gain) {}

  bool Has(const std::string& /*name*/) const override { return true; }
  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override;
  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override;
  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) override;
  absl::StatusOr<bool> Equal(const std::string& /*a*/, const std::string& /*b*/) override {
    return true;
  }
  absl::Status RefuseUnused(const std::string& /*prefix*/) override { return absl::OkStatus(); }

 private:
  std::string seed_;
  DType dtype_;
  float gain_;
};

}  // namespace sardine::golden
