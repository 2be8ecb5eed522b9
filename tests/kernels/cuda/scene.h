#pragma once

#include <numeric>

#include "kernels/base/integers.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine {

// Sequences whose last `queries` tokens attend.
struct Scene {
  AttentionSpec spec;
  std::vector<int> lengths;  // The longest last.
  int queries = 1;

  // Caches the keys that they see, and gives a function that attends.
  std::function<std::vector<float>()> Store(Backend& backend) const {
    const int dim = spec.head_dim;
    const int width = (spec.heads + 2 * spec.kv_heads) * dim;
    Batch batch;
    for (const int length : lengths) {
      std::vector<int32_t> pages(CeilDiv(length, kPageTokens));
      std::iota(pages.begin(), pages.end(), batch.pages.size());
      batch.Append(std::vector<int32_t>(queries), length - queries, pages);
    }
    // Each sequence takes its rows from one later than the last did.
    const int rows = std::max(batch.rows(), lengths.back() + batch.sequences());
    const DType dtype = backend.OperandType();
    const KvLayer kv = {backend.AllocateKv({1, spec.kv_heads, dim}, batch.pages.size()).value()};
    const Rows qkv = RowsOf(backend, RandomFloats(rows * width, 1), width, dtype);
    const Rows angles = RowsOf(backend, RandomFloats(rows * dim, 2), dim);
    const Rows out = backend.Allocate(batch.rows(), spec.heads * dim, dtype).value();
    for (int i = 0; i < batch.sequences(); ++i) {
      const int first = spec.mask.Visible(lengths[i] - queries, lengths[i]).begin;
      Batch one;
      one.Append(std::vector<int32_t>(lengths[i] - first), first, batch.PageTable(i));
      RunStep(backend, [&] { backend.RopeStore(qkv.Slice(i, one.rows()), {angles}, kv); }, one);
    }
    return [=, spec = spec, &backend] {
      RunStep(backend, [&] { backend.Attend(qkv.First(out.count), 0, kv, out); }, batch,
              {&spec, 1});
      return backend.Read(out);
    };
  }
};

}  // namespace sardine
