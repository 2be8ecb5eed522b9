// Runs one script of steps on a whole model and on a group, over any backend,
// and compares the bits.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/model/model.h"

namespace sardine::model::shares {

struct Subject {
  ModelConfig config;
  VectorConfig vectors;
  DType weights = DType::kBf16;
  kernels::Quantization quantization = kernels::Quantization::kNone;
  // If there are any, each tensor is stored in the next of these, and with `orders` every third
  // has an order.
  std::vector<kernels::Coding> codings;
  bool orders = true;
  DType kv = DType::kF16;
  int adapter_rank = 5;  // 0 for no adapter.
  bool picture = true;
  bool draft_head = true;  // If the model can have one, and there is one stage.
};

// Each call gives a new one, which the rig joins to the group.
using MakeBackend = std::function<std::shared_ptr<kernels::Backend>(kernels::GroupPlace place)>;

// Calls `body` for all the ranks of a group of that size at once, and waits for them.
using RunGroup =
    std::function<void(kernels::GroupPlace size, const std::function<void(kernels::Link&)>& body)>;
void RunAsThreads(kernels::GroupPlace size, const std::function<void(kernels::Link&)>& body);

constexpr kernels::GroupPlace Division(int shards, int stages = 1) {
  return {.shards = shards, .stages = stages};
}

// The same features in a model that 8 shards and 3 stages can divide, unevenly.
ModelConfig Widened(ModelConfig config);

// Every kind of layer, with random widths. It has at least `least` heads and layers.
ModelConfig RandomConfig(uint64_t seed, kernels::GroupPlace least);

// The steps are chunks of prompts that want no output, one or many, with an adapter or a picture,
// and decodes of the crowd. Every rank must also ask the checkpoint for what the whole model does.
void ExpectBitsOfWhole(const Subject& subject, std::span<const kernels::GroupPlace> divisions,
                       const MakeBackend& make, const RunGroup& run = RunAsThreads);

// A checkpoint that has any tensor, and lists what it is asked.
class ListedTensors final : public Tensors {
 public:
  explicit ListedTensors(const Subject& subject) : subject_(subject) {}

  bool Has(const std::string& /*name*/) const override { return true; }
  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override;
  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override {
    return Stack({&part, 1}, columns);
  }
  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) override;
  absl::StatusOr<bool> Equal(const std::string& /*a*/, const std::string& /*b*/) override {
    return true;
  }
  absl::Status RefuseUnused(const std::string& prefix) override;

  const std::vector<std::string>& asked() const { return asked_; }

 private:
  const Subject& subject_;
  std::vector<std::string> asked_;
  size_t matrices_ = 0;
};

}  // namespace sardine::model::shares
