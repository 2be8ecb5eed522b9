#pragma once

#include "base/integers.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels::gpu {

// Sequences whose last `queries` tokens attend.
struct Scene {
  AttentionSpec spec;
  std::vector<int> lengths;  // The longest last.
  int queries = 1;
  DType kv_dtype = DType::kF16;
  std::vector<int> common;  // Empty, or for each how many of its first keys are those of one text.
  bool shares = true;       // Whether the whole pages of that text are held once.
  float largest = 1;        // Of the queries, keys and values.
  std::vector<uint8_t> open;  // As in Batch.

  // Caches the keys that they see, and gives a function that attends.
  std::function<std::vector<float>()> Store(Backend& backend) const {
    const int dim = spec.head_dim;
    const int width = (spec.heads + 2 * spec.kv_heads) * dim;
    Batch batch = {.open = open};
    const auto common_of = [&](int i) { return common.empty() ? 0 : common[i]; };
    int32_t used = common.empty() ? 0 : lengths.back() / kPageTokens;
    for (int i = 0; i < std::ssize(lengths); ++i) {
      std::vector<int32_t> pages(CeilDiv(lengths[i], kPageTokens));
      for (int page = 0; page < std::ssize(pages); ++page) {
        pages[page] = shares && page < common_of(i) / kPageTokens ? page : used++;
      }
      batch.Append(std::vector<int32_t>(queries), lengths[i] - queries, pages);
    }
    // Each sequence takes its rows from one later than the last did.
    const int rows = std::max(batch.rows(), lengths.back() + batch.sequences());
    const DType dtype = backend.OperandType();
    Owned<KvCache> cache = backend.AllocateKv({1, spec.kv_heads, dim, kv_dtype}, used).value();
    const KvLayer kv = {cache.get()};
    Owned<Rows> qkv = RowsOf(backend, RandomFloats(rows * width, 1, largest), width, dtype);
    const Owned<Rows> angles = RowsOf(backend, RandomFloats(rows * dim, 2), dim);
    Owned<Rows> out = backend.Allocate(batch.rows(), spec.heads * dim, dtype).value();
    for (int i = 0; i < batch.sequences(); ++i) {
      const int first = spec.mask.Visible(lengths[i] - queries, lengths[i]).begin;
      const auto store = [&](Range keys, int row) {
        if (keys.empty()) return;
        Batch one;
        one.Append(std::vector<int32_t>(keys.size()), keys.begin, batch.PageTable(i));
        const RopeArgs rope = {common.empty() ? *angles : Rows()};
        RunStep(backend, [&] { backend.RopeStore(qkv->Slice(row, one.rows()), rope, kv); }, one);
      };
      store({first, common_of(i)}, first);
      store({std::max(first, common_of(i)), lengths[i]}, i);
    }
    struct Held {
      Owned<KvCache> cache;
      Owned<Rows> qkv;
      Owned<Rows> out;
    };
    const auto held =
        std::make_shared<Held>(Held{std::move(cache), std::move(qkv), std::move(out)});
    return [held, kv, batch, spec = spec, &backend] {
      const Rows queries = held->qkv->First(held->out->count);
      RunStep(backend, [&] { backend.Attend(queries, 0, kv, held->out); }, batch, {&spec, 1});
      return backend.Read(held->out);
    };
  }
};

}  // namespace sardine::kernels::gpu
