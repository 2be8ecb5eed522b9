#pragma once

#include <memory>
#include <random>

#include "base/status.h"
#include "kernels/backend.h"

namespace sardine {

// It holds nothing and computes nothing, and its draws are random.
class IdleBackend final : public kernels::Backend {
  using Rows = kernels::Rows;
  template <typename T>
  using Handle = absl::StatusOr<kernels::Owned<T>>;

 public:
  std::string Name() const override { return "idle"; }
  DType OperandType() const override { return DType::kBf16; }

  Handle<Rows> Allocate(int count, int width, DType dtype) override {
    auto unused = std::make_unique_for_overwrite<std::byte[]>(int64_t{count} * width * 4);
    const Rows rows = {unused.get(), count, width, dtype};
    return kernels::Owned<Rows>(rows, std::move(unused));
  }
  Handle<kernels::Matrix> LoadMatrix(const kernels::MatrixSource& source) override {
    const auto inputs = static_cast<int>(source.weights.columns);
    return kernels::Owned<kernels::Matrix>(kernels::Matrix{inputs, source.outputs()}, nullptr);
  }
  Handle<kernels::Experts> LoadExperts(const kernels::ExpertsSource& /*source*/) override {
    return Unsupported("experts");
  }
  Handle<kernels::HeadMatrices> LoadByHead(std::span<const kernels::MatrixSource> /*sources*/,
                                           int /*max_rows*/) override {
    return Unsupported("matrices by head");
  }
  Handle<kernels::Adapter> LoadAdapter(const kernels::AdapterSource& /*source*/) override {
    return Unsupported("adapters");
  }
  int64_t KvPageBytes(const kernels::KvShape& shape) const override {
    return int64_t{shape.layers} * shape.kv_heads * shape.head_dim * kernels::kPageTokens * 2 * 2;
  }
  Handle<kernels::KvCache> AllocateKv(const kernels::KvShape& shape, int32_t /*pages*/) override {
    return kernels::Owned<kernels::KvCache>(kernels::KvCache{shape}, nullptr);
  }
  std::vector<float> Read(Rows from) override { return std::vector<float>(from.size()); }
  absl::Status EndStep() override { return absl::OkStatus(); }
  std::vector<int32_t> OverflowedRows() const override { return {}; }

  void Sample(Rows logits, std::span<const kernels::SamplingRequest> /*requests*/,
              std::span<kernels::SampledToken> results) override {
    for (kernels::SampledToken& result : results) {
      result.token = static_cast<int32_t>(random_() % logits.width);
    }
  }

  // NOLINTBEGIN(readability-named-parameter)
  void Write(std::span<const float>, Rows) override {}
  void BeginStep(const kernels::Batch&, std::span<const kernels::AttentionSpec>) override {}
  void Embed(const kernels::Matrix&, const kernels::EmbedArgs&, Rows) override {}
  void RopeAngles(Rows, Rows, float, Rows) override {}
  void AddNorm(Rows, Rows, const kernels::Norm&, Rows) override {}
  void Linear(Rows, const kernels::Matrix&, Rows) override {}
  void LinearByHead(Rows, const kernels::HeadMatrices&, int, const kernels::HeadRows&,
                    Rows) override {}
  void MixExperts(Rows, Rows, const kernels::Experts&, const kernels::ExpertRows&, Rows) override {}
  void RopeStore(Rows, const kernels::RopeArgs&, kernels::KvLayer) override {}
  void Attend(Rows, int, kernels::KvLayer, Rows) override {}
  void Convolve(Rows, const kernels::ConvolutionArgs&, const kernels::StateLayer&, Rows) override {}
  void Scan(Rows, Rows, const kernels::ScanArgs&, const kernels::StateLayer&, Rows) override {}
  void Gate(Rows, Rows, const kernels::GateArgs&, Rows) override {}
  void GatherOutputs(Rows, int, Rows) override {}
  void Pool(Rows, kernels::Pooling, Rows) override {}
  // NOLINTEND(readability-named-parameter)

 private:
  std::minstd_rand random_;
};

}  // namespace sardine
