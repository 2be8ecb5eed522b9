#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/integers.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels::gpu {

// One layer's attention from the last `queries` tokens of some sequences. Any of its heads can be
// computed without the others, and any sequence, in any steps.
struct AttentionLayer {
  AttentionSpec spec;
  DType kv_dtype = DType::kScaled16;
  std::vector<int> lengths;
  int queries = 1;
  bool sinks = false;
  bool biased = false;
  bool extreme = false;  // Some queries, keys and values are then far outside the range of f16.

  struct Way {
    Range heads;  // Whole groups, or a part of one. Empty for all.
    Range sequences;
    std::vector<int> chunks;  // The queries of each step but the last.
  };

  // By sequence: [query][head][value]. Slots that no query sees are never written.
  std::vector<std::vector<float>> Attend(Backend& backend, Way way = {}) const {
    if (way.heads.empty()) way.heads = {0, spec.heads};
    if (way.sequences.empty()) way.sequences = {0, static_cast<int>(lengths.size())};
    AttentionSpec own = spec;
    own.heads = way.heads.size();
    own.kv_heads = KvHeadsOf(way.heads).size();
    const int stride = CeilDiv(std::ranges::max(lengths), kPageTokens);
    std::vector<int32_t> pages(stride * lengths.size());
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(way.chunks.size()));
    const Owned<KvCache> cache =
        backend.AllocateKv({2, own.kv_heads, spec.head_dim, kv_dtype, spec.latent}, pages.size())
            .value();
    const Owned<Rows> own_sinks = sinks ? Sinks(backend, way.heads) : Owned<Rows>();
    const Owned<Rows> own_bias = biased ? Bias(backend, way.heads) : Owned<Rows>();
    const KvLayer kv = {cache.get(), 1, 0, own_sinks, own_bias};

    std::vector<std::vector<float>> results(way.sequences.size());
    // It counts from each sequence's first query, and stores all that they see if it is negative.
    const auto step = [&](Range tokens) {
      Batch batch;
      std::vector<float> rows;
      for (int i = way.sequences.begin; i < way.sequences.end; ++i) {
        const int first = lengths[i] - queries;
        const Range range = {
            tokens.begin < 0 ? spec.mask.Visible(first, lengths[i]).begin : first + tokens.begin,
            first + tokens.end};
        batch.Append(std::vector<int32_t>(range.size()), range.begin,
                     std::span(pages).subspan(i * stride, CeilDiv(range.end, kPageTokens)));
        if (spec.opens) batch.open.resize(batch.sequences(), static_cast<uint8_t>(i % 2));
        for (int token = range.begin; token < range.end; ++token) AddRow(i, token, way.heads, rows);
      }
      if (batch.rows() == 0) return std::vector<float>();
      const DType dtype = backend.OperandType();
      const Owned<Rows> qkv = RowsOf(backend, rows, std::ssize(rows) / batch.rows(), dtype);
      if (tokens.begin < 0) {
        RunStep(backend, [&] { backend.RopeStore(qkv, {}, kv); }, batch);
        return std::vector<float>();
      }
      const auto out = backend.Allocate(batch.rows(), own.heads * spec.value_dim(), dtype).value();
      const auto operations = [&] {
        backend.RopeStore(qkv, {}, kv);
        backend.Attend(qkv, 0, kv, out);
      };
      RunStep(backend, operations, batch, {&own, 1});
      return backend.Read(out);
    };
    step({-1, 0});
    way.chunks.push_back(queries - std::reduce(way.chunks.begin(), way.chunks.end()));
    int done = 0;
    for (const int chunk : way.chunks) {
      const std::vector<float> out = step({done, done + chunk});
      const int64_t size = std::ssize(out) / std::ssize(results);
      for (int64_t i = 0; i < std::ssize(results); ++i) {
        results[i].insert(results[i].end(), out.begin() + i * size, out.begin() + (i + 1) * size);
      }
      done += chunk;
    }
    return results;
  }

 private:
  Range KvHeadsOf(Range heads) const {
    const int group = spec.heads / spec.kv_heads;
    return {heads.begin / group, CeilDiv(heads.end, group)};
  }

  // In numbers up to 2 that f16 and bf16 both hold, unless they are extreme.
  void AddRow(int sequence, int token, Range heads, std::vector<float>& to) const {
    constexpr int kPeriods[] = {5, 61, 97};
    constexpr int kExponents[] = {30, -30, 40};
    for (int part = 0; part < (spec.latent > 0 ? 2 : 3); ++part) {
      const Range own = part == 0 ? heads : KvHeadsOf(heads);
      const int exponent = extreme && token % kPeriods[part] == 3 ? kExponents[part] : 0;
      for (int head = own.begin; head < own.end; ++head) {
        std::minstd_rand random(1 + ((token * 7 + sequence) * 3 + part) * 131 + head);
        random.discard(2);
        for (int d = 0; d < spec.head_dim; ++d) {
          to.push_back(std::ldexp(static_cast<float>(random() % 257) - 128, exponent - 6));
        }
      }
    }
  }

  static Owned<Rows> Sinks(Backend& backend, Range heads) {
    std::vector<float> values(heads.size());
    std::iota(values.begin(), values.end(), heads.begin);
    return RowsOf(backend, values, heads.size());
  }

  static Owned<Rows> Bias(Backend& backend, Range heads) {
    constexpr int kReach = kFlatDistances + 9;
    std::vector<float> values;
    for (int head = heads.begin; head < heads.end; ++head) {
      const std::vector<float> own = RandomFloats(19, head, 2);
      for (int d = -kReach; d <= kReach; ++d) values.push_back(own[9 + std::clamp(d, -9, 9)]);
    }
    return RowsOf(backend, values, 2 * kReach + 1);
  }
};

}  // namespace sardine::kernels::gpu
