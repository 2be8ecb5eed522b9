#pragma once

#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels::gpu {

// A matrix at a site, and rows that go through it with an adapter each.
class AdaptedProduct {
 public:
  static constexpr int kSite = 1;

  AdaptedProduct(Backend& backend, MatrixSource source, int rows)
      : backend_(backend), source_(std::move(source)) {
    source_.site = kSite;
    Reload();
    const std::vector<float> values = RandomFloats(int64_t{rows} * matrix_->inputs, 2);
    in_ = RowsOf(backend, Rounded(Rounded(values, DType::kF16), DType::kBf16), matrix_->inputs,
                 backend.OperandType());
    out_ = backend.Allocate(rows, matrix_->outputs, DType::kF32).value();
  }

  void Reload() { matrix_ = backend_.LoadMatrix(source_).value(); }

  Owned<Adapter> Load(const std::vector<TermShape>& terms, uint64_t seed) const {
    return Load(RandomTerms(source_, terms, seed));
  }

  Owned<Adapter> Load(const AdapterSource::Site& site) const {
    AdapterSource adapter = {std::vector<AdapterSource::Site>(kSite)};
    adapter.sites.push_back(site);
    return backend_.LoadAdapter(adapter).value();
  }

  // A decode step over the first of its rows, one for each of `adapters`.
  std::vector<float> Run(std::span<const Adapter* const> adapters) const {
    Batch batch = {.tables = {}, .adapters = {adapters.begin(), adapters.end()}};
    while (batch.rows() < std::ssize(adapters)) batch.AppendRows(std::vector<int32_t>(1), 0);
    const Rows in = in_->First(batch.rows());
    RunStep(backend_, [&] { backend_.Linear(in, *matrix_, out_->First(in.count)); }, batch);
    return backend_.Read(out_->First(in.count));
  }

 private:
  Backend& backend_;
  MatrixSource source_;
  Owned<Matrix> matrix_;
  Owned<Rows> in_;
  Owned<Rows> out_;
};

}  // namespace sardine::kernels::gpu
