// Attention's operands in the library: a caller's tensors, of any type and layout. Each key tile is
// staged in scratch memory as the KV cache would hold it, so no tensor is ever copied whole.
#if defined(SARDINE_SIMD_TENSOR_OPERANDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_TENSOR_OPERANDS_INL_H_
#undef SARDINE_SIMD_TENSOR_OPERANDS_INL_H_
#else
#define SARDINE_SIMD_TENSOR_OPERANDS_INL_H_
#endif

#include "kernels/cpu/simd/staging-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// Evenly spaced pieces of a tensor.
struct Heads {
  const std::byte* start;
  int64_t stride;
  int64_t count;
  int bytes;  // Of each.
};

class TensorOperands {
 public:
  using Task = TensorTask;

  explicit TensorOperands(const TensorTask& task)
      : task_(task),
        job_(*task.job),
        problem_(job_.problem),
        in_(*problem_.inputs),
        terms_(problem_.terms),
        head_dim_(problem_.head_dim),
        value_dim_(problem_.value_dim),
        group_(task.attention.group),
        kv_head_(task.first_head / problem_.group()),
        first_row_(problem_.placement.sequences[task.sequence].first_query),
        keys_per_part_(CeilDiv(kKeyTile, CeilDiv(task.attention.queries * group_, kTileRows))),
        scale_(terms_.scale * terms_.q_scale.Or(1, task.sequence, kv_head_) *
               terms_.k_scale.Or(1, task.sequence, kv_head_)),
        room_(task.staging + kKeyTile * (head_dim_ + PaddedDim(value_dim_))) {
    for (int token = 0; token < kTileRows; ++token) PrefetchQuery(token);
  }

  bool Proceed() const {
    if (job_.proceed && !task_.stopped->load() && !job_.proceed()) task_.stopped->store(true);
    return !task_.stopped->load();
  }

  // A row is a token and one of the task's heads.
  int TokenOf(int row) const { return group_ == 1 ? row : row / group_; }
  int HeadOf(int row) const { return row - TokenOf(row) * group_; }

  // Whether a weight of 0 is as good as leaving a key of the tile out.
  bool ValuesAreFinite() const { return finite_; }

  void ReadQuery(int token, float* to) const {
    PrefetchQuery(token + kTileRows);
    const int64_t out_bytes = value_dim_ * SizeOf(job_.output.dtype);
    Prefetch(&job_.output.data[HeadIndex(token) * out_bytes], group_ * out_bytes);
    const DType dtype = in_.q.dtype;
    for (int head = 0; head < group_; ++head, to += PaddedDim(head_dim_)) {
      const std::byte* row = QueryOf(token, head);
      ScaleQuery(AsFloats(dtype, row, head_dim_, to), head_dim_, scale_, to);
    }
  }

  template <typename Visit>
  HWY_INLINE void WithTile(int32_t tile, uint64_t seen, Visit visit) {
    Stage(tile, seen);
    KvTile<float> kv = {.head_dim = head_dim_, .value_dim = value_dim_};
    for (int i = 0; i < kTilePages; ++i) kv.blocks[i] = BlockOf(i);
    visit(kv);
  }

  // After the last tile comes the first again, for the next KV head.
  void PrefetchPart(int32_t tile, int part) const {
    if (tile < 0 && !task_.next_head_follows) return;
    const int heads_on = tile < 0 ? 1 : 0;
    if (tile < 0) tile = task_.attention.runs.front().tiles.begin;
    const int64_t key_bytes = head_dim_ * SizeOf(in_.k.dtype);
    const int64_t value_bytes = value_dim_ * SizeOf(in_.k.dtype);
    const int end = std::min(kKeyTile, (part + 1) * keys_per_part_);
    for (int slot = part * keys_per_part_; slot < end; ++slot) {
      const int32_t key = KeyAt(tile, slot);
      if (key < 0) continue;
      const KeyAndValue rows = RowsOf(key);
      Prefetch(rows.key + heads_on * problem_.k.strides.head, key_bytes);
      Prefetch(rows.value + heads_on * problem_.v.strides.head, value_bytes);
    }
  }

  // For the general variant, on a row's scores in the vectors that cover `keys`.
  void ChangeScores(int row, Range keys, float* scores) const {
    const int begin = keys.begin / kLanes * kLanes;
    const int32_t query = QueryAt(TokenOf(row));
    const int32_t head = task_.first_head + HeadOf(row);
    if (terms_.softcap > 0) CapScores(terms_.softcap, keys, scores);
    if (terms_.bias.data != nullptr)
      AddBias(terms_.bias.Row(task_.sequence, head, query), keys, scores);
    if (terms_.slopes.data != nullptr) {
      const hn::RebindToSigned<Floats> ints;
      const Vec slope = Splat(*terms_.slopes.At(task_.sequence, head) * kLog2E);
      const auto position = hn::Set(ints, problem_.OffsetOf(task_.sequence) + query);
      for (int i = begin; i < keys.end; i += kLanes) {
        const Vec distance =
            hn::Abs(hn::ConvertTo(Floats(), position - hn::LoadU(ints, &keys_[i])));
        StoreVec(NegFma(slope, distance, LoadVec(scores + i)), scores + i);
      }
    }
  }

  // Likewise, on its weights.
  void Drop(int row, uint64_t visible, float* weights) const {
    const plan::DropoutDraws& draws = terms_.dropout;
    if (draws.threshold == 0) return;
    const int32_t query = QueryAt(TokenOf(row));
    const int32_t head = task_.first_head + HeadOf(row);
    plan::DropoutDraws::Block block = {};
    uint64_t kept = 0;
    for (int32_t drawn = -1; visible != 0; visible &= visible - 1) {
      const int slot = std::countr_zero(visible);
      const int32_t key = keys_[slot];
      if (std::exchange(drawn, key / draws.kKeysPerBlock) != key / draws.kKeysPerBlock) {
        block = draws.BlockOf(task_.sequence, head, query, key);
      }
      kept |= static_cast<uint64_t>(draws.Keeps(block, key)) << slot;
    }
    for (int i = 0; i < kKeyTile; i += kLanes) {
      StoreVec(hn::IfThenElseZero(LanesOf(kept >> i), LoadVec(weights + i)), weights + i);
    }
  }

  void Write(States total) const {
    for (int row = 0; row < task_.attention.queries * group_; ++row) {
      WriteRow(row, *total.Max(row), TotalOf(total.Sum(row)), total.Values(row));
    }
  }

  // It may overwrite `values`.
  HWY_INLINE void WriteRow(int row, float max, float sum, float* values) const {
    const float value_scale = terms_.kept_scale * terms_.v_scale.Or(1, task_.sequence, kv_head_);
    const DType dtype = job_.output.dtype;
    const int64_t index = HeadIndex(TokenOf(row)) + HeadOf(row);
    const plan::RowTotal end = {
        max, sum, terms_.sinks.Or(-kInfinity, task_.sequence, task_.first_head + HeadOf(row))};
    std::byte* to = &job_.output.data[index * value_dim_ * SizeOf(dtype)];
    float* floats = dtype == DType::kF32 ? reinterpret_cast<float*>(to) : values;
    Normalize(values, value_dim_, end.Scale() * value_scale, floats);
    if (dtype != DType::kF32) NarrowRow(floats, value_dim_, dtype, to);
    if (!job_.lse.absent()) reinterpret_cast<float*>(job_.lse.data.data())[index] = end.Lse();
  }

  // A row's query, scaled. `to` has room for whole vectors.
  HWY_INLINE void ReadRow(int row, float* to) const {
    const std::byte* query = QueryOf(TokenOf(row), HeadOf(row));
    ScaleQuery(AsFloats(in_.q.dtype, query, head_dim_, to), head_dim_, scale_, to);
  }

  // Calls visit(first key, keys, values) for runs of `keys` that are evenly spaced in memory.
  template <typename Visit>
  HWY_INLINE void ForEachRunOfKeys(Range keys, int heads_on, Visit visit) const {
    const plan::Placement& placement = problem_.placement;
    const plan::Operand& k = problem_.k;
    const plan::Operand& v = problem_.v;
    for (int32_t key = keys.begin; key < keys.end;) {
      const int64_t row = placement.KeyRow(task_.sequence, key);
      int64_t count = keys.end - key;
      for (const int64_t size :
           {k.strides.slab_rows, v.strides.slab_rows, int64_t{placement.page_size}}) {
        if (size > 0) count = std::min(count, size - row % size);
      }
      const int size = SizeOf(in_.k.dtype);
      visit(key, Heads{k.At(row, kv_head_ + heads_on), k.strides.row, count, head_dim_ * size},
            Heads{v.At(row, kv_head_ + heads_on), v.strides.row, count, value_dim_ * size});
      key += count;
    }
  }

  // These two are for prefetching, and may stray where a tensor's rows are unevenly spaced.
  Heads QueriesOf(Range tokens, int head) const {
    return {QueryOf(tokens.begin, head), problem_.q.strides.row, tokens.size(),
            head_dim_ * SizeOf(in_.q.dtype)};
  }
  Heads OutputsOf(Range tokens) const {
    const int bytes = value_dim_ * SizeOf(job_.output.dtype);
    return {&job_.output.data[HeadIndex(tokens.begin) * bytes], int64_t{problem_.heads} * bytes,
            tokens.size(), group_ * bytes};
  }

 private:
  struct KeyAndValue {
    const std::byte* key;
    const std::byte* value;
  };

  int32_t QueryAt(int token) const { return job_.plan.QueryAt(task_.first_place + token); }

  const std::byte* QueryOf(int token, int head) const {
    return problem_.q.At(first_row_ + QueryAt(token), task_.first_head + head);
  }

  // Of the token's first head, in the results.
  int64_t HeadIndex(int token) const {
    return int64_t{first_row_ + QueryAt(token)} * problem_.heads + task_.first_head;
  }

  // Or -1.
  int32_t KeyAt(int32_t tile, int slot) const {
    const int32_t key = job_.plan.KeyAt(tile * kKeyTile + slot);
    return key < task_.attention.key_length ? key : -1;
  }

  HWY_INLINE KeyAndValue RowsOf(int32_t key) const {
    const int64_t row = problem_.KeyRow(task_.sequence, key);
    const int64_t past = row - problem_.placement.key_rows;
    if (past < 0) return {problem_.k.At(row, kv_head_), problem_.v.At(row, kv_head_)};
    return {problem_.additional_k.At(past, kv_head_), problem_.additional_v.At(past, kv_head_)};
  }

  // Tokens lie a whole row apart, which is too far for the processor's own prefetcher.
  void PrefetchQuery(int token) const {
    if (token >= task_.attention.queries) return;
    const int64_t bytes = head_dim_ * SizeOf(in_.q.dtype);
    for (int head = 0; head < group_; ++head) Prefetch(QueryOf(token, head), bytes);
  }

  float* BlockOf(int page) const {
    return task_.staging + page * kPageTokens * (head_dim_ + PaddedDim(value_dim_));
  }

  // Keys that no row sees are not read: their values become zeros, and their scores are hidden.
  void Stage(int32_t tile, uint64_t seen) {
    const DType dtype = in_.k.dtype;
    const int pitch = PaddedDim(value_dim_);
    for (int slot = 0; slot < kKeyTile; ++slot) keys_[slot] = KeyAt(tile, slot);
    Vec flaws = Splat(0);
    const int end = kKeyTile - std::countl_zero(seen);
    for (int first = std::countr_zero(seen) / 4 * 4; first < end; first += 4) {
      float* block = BlockOf(first / kPageTokens);
      float* value = block + head_dim_ * kPageTokens + first % kPageTokens * pitch;
      std::array<const float*, 4> keys;
      for (int i = 0; i < 4; ++i, value += pitch) {
        keys[i] = room_;
        if ((seen >> (first + i) & 1) == 0) {
          std::fill_n(value, pitch, 0.0F);
          continue;
        }
        const KeyAndValue rows = RowsOf(keys_[first + i]);
        keys[i] = AsFloats(dtype, rows.key, head_dim_, room_ + i * PaddedDim(head_dim_));
        CopyValues(AsFloats(dtype, rows.value, value_dim_, value), value_dim_, value, flaws);
      }
      TransposeFour(keys, head_dim_, block + first % kPageTokens, kPageTokens);
    }
    finite_ = SumOf(flaws) == 0;
  }

  void AddBias(const std::byte* row, Range keys, float* scores) const {
    const plan::Bias& bias = terms_.bias;
    std::array<float, kKeyTile> values = {};
    if (bias.key_stride == 0) {
      Widen(bias.dtype, row, 1, values.data());
      std::fill(values.begin() + 1, values.end(), values[0]);
    } else if (job_.plan.key_order.empty()) {
      float* to = &values[keys.begin];
      const float* floats =
          AsFloats(bias.dtype, row + keys_[keys.begin] * bias.key_stride, keys.size(), to);
      if (floats != to) std::copy_n(floats, keys.size(), to);
    } else {
      for (int i = keys.begin; i < keys.end; ++i) {
        if (keys_[i] >= 0) Widen(bias.dtype, row + keys_[i] * bias.key_stride, 1, &values[i]);
      }
    }
    for (int i = keys.begin / kLanes * kLanes; i < keys.end; i += kLanes) {
      const Vec value = LoadVec(&values[i]);
      const Vec scaled = value * Splat(kLog2E);
      const Vec largest = hn::CopySign(Splat(std::numeric_limits<float>::max()), value);
      const auto overflows = hn::AndNot(hn::IsInf(value), hn::IsInf(scaled));  // As in ToBase2.
      StoreVec(LoadVec(scores + i) + hn::IfThenElse(overflows, largest, scaled), scores + i);
    }
  }

  const TensorTask& task_;
  const plan::Job& job_;
  const plan::Problem& problem_;
  const AttentionInputs& in_;
  const plan::Terms& terms_;
  const int head_dim_;
  const int value_dim_;
  const int group_;
  const int32_t kv_head_;
  const int32_t first_row_;
  const int keys_per_part_;
  const float scale_;
  float* const room_;                   // For four widened keys.
  std::array<int32_t, kKeyTile> keys_;  // Of the staged tile.
  bool finite_ = false;
};

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
