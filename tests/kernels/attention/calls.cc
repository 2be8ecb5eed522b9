#include "tests/kernels/attention/calls.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/integers.h"
#include "kernels/dtype.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::attention {
namespace {

class Generator {
 public:
  Generator(uint32_t seed, Device device) : random_(seed), gpu_(device == Device::kCuda) {}

  OwnedCall Make() {
    dtype_ = gpu_ ? Pick({DType::kF16, DType::kBf16})
                  : Pick({DType::kF32, DType::kF32, DType::kF32, DType::kF16, DType::kBf16,
                          DType::kF8E4M3, DType::kF8E5M2});
    if (!gpu_ && !OneIn(4)) in_.output_dtype = DType::kF32;
    if (gpu_ && OneIn(4)) in_.output_dtype = Pick({DType::kF16, DType::kBf16});
    kv_heads_ = Pick({1, 1, 2});
    heads_ = kv_heads_ * Pick({1, 1, 1, 2, 3});
    size_ = OneIn(8) ? Pick({64, 65, 96, 128, 136}) : Pick({1, 3, 4, 8, 16, 17, 32});
    value_size_ = OneIn(3) ? Pick({1, 7, 16, 40}) : size_;
    OneIn(6) ? AddNeighborhood() : AddSequences();
    AddTerms();
    if (OneIn(8)) in_.kernel = gpu_ ? "cuda-general" : "cpu-general";
    return std::move(call_);
  }

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int n) { return Below(n) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(static_cast<int>(choices.size()))];
  }
  int OneOr(int size) { return OneIn(2) ? 1 : size; }
  Tensor Random(DType dtype, plan::Shape shape) {
    return call_.Hold(OwnedCall::Random(dtype, std::move(shape), random_()));
  }

  // Tiles are 64 keys, and 192 or 128 rows shared among a group's heads.
  int Length() {
    if (OneIn(4)) return Pick({0, 1});
    if (OneIn(3)) return Pick({64, 64, (gpu_ ? 128 : 192) / (heads_ / kv_heads_)}) + Below(3) - 1;
    return Below(40);
  }

  void AddSequences() {
    count_ = 1 + Below(3);
    const bool same = OneIn(2);
    std::vector<int32_t> keys;
    std::vector<int32_t>& offsets = in_.layout.cu_seqlens_q = {0};
    for (int b = 0; b < count_; ++b) {
      const int queries = Length();
      offsets.push_back(offsets.back() + queries);
      // A split is 512 keys.
      keys.push_back(same ? queries
                          : (queries < 20 && OneIn(8) ? Pick({511, 513, 1100}) : Length()));
      queries_ = std::max(queries_, queries);
      keys_ = std::max(keys_, keys.back());
    }
    in_.q = Random(dtype_, {offsets.back() + (OneIn(5) ? 3 : 0), heads_, size_});
    AddKeys(keys);
    AddBand(same);
    if (OneIn(6)) AddDense();
    if (OneIn(7)) AddTileLists();
  }

  void AddKeys(const std::vector<int32_t>& lengths) {
    Layout& layout = in_.layout;
    std::vector<int> used;
    int rows = 0;
    const int kind = Below(6);
    const int slot = keys_ + Below(3);
    layout.key_lengths = kind == 0 ? std::vector<int32_t>() : lengths;
    if (kind <= 1) layout.cu_seqlens_k = {0};
    if (kind >= 4) layout.page_size = Pick({1, 2, 7, 16, 64});
    const int width = kind >= 4 ? CeilDiv(keys_ + 9, layout.page_size) : 0;
    if (kind >= 4) rows = (width + 2) * layout.page_size;
    for (int b = 0; b < count_; ++b) {
      int first = rows;
      if (kind <= 1) layout.cu_seqlens_k.push_back(rows += lengths[b] + kind * Below(4));
      if (kind == 2) rows += slot;
      if (kind == 3) rows = std::max(rows, (first = Below(rows + 9)) + lengths[b]);
      if (kind >= 4) first = kind == 5 ? Below(10) : 0;
      if (kind == 3 || kind == 5) layout.key_starts.push_back(first);
      layout.page_table.resize((b + 1) * width, -7);
      for (int at = first; at < first + lengths[b]; ++at) {
        if (kind < 4) {
          used.push_back(at);
          continue;
        }
        int32_t& page = layout.page_table[b * width + at / layout.page_size];
        if (page < 0) page = Below(width + 2);
        used.push_back(page * layout.page_size + at % layout.page_size);
      }
    }
    in_.k = WithNanBesides(used, {rows, kv_heads_, size_});
    in_.v = WithNanBesides(used, {rows, kv_heads_, value_size_});
  }

  Tensor WithNanBesides(const std::vector<int>& rows, const plan::Shape& shape) {
    const HostTensor values = OwnedCall::Random(dtype_, shape, random_());
    HostTensor tensor = values;
    std::fill(tensor.data.begin(), tensor.data.end(), std::byte{0xFF});
    const int64_t bytes = shape[1] * shape[2] * SizeOf(dtype_);
    for (const int row : rows)
      std::memcpy(&tensor.data[row * bytes], &values.data[row * bytes], bytes);
    return call_.Hold(std::move(tensor));
  }

  void AddBand(bool same_lengths) {
    Mask& mask = in_.mask;
    mask.causal = Pick({Causal::kNone, Causal::kNone, Causal::kTopLeft, Causal::kBottomRight,
                        Causal::kOffsets, same_lengths ? Causal::kDontCare : Causal::kBottomRight});
    const bool causal = mask.causal != Causal::kNone;
    if (mask.causal == Causal::kOffsets || (!causal && OneIn(4))) {
      mask.offsets.resize(OneOr(count_));
      for (int32_t& offset : mask.offsets) offset = Below(keys_ + 20) - 20;
    }
    const auto reach = [&] { return OneIn(3) ? Pick({0, 63, 64, 65, INT32_MAX}) : Below(30); };
    if (OneIn(3)) mask.left = reach();
    if (causal && !mask.left && OneIn(4)) mask.window = reach();
    if (!causal && OneIn(2)) mask.right = reach();
    if (OneIn(7)) mask.chunk = reach();
    if (OneIn(4)) mask.sink_tokens = reach();
  }

  plan::Shape ScoreShape() {
    plan::Shape shape = {OneOr(count_), OneOr(heads_), OneIn(4) ? 1 : queries_,
                         OneIn(8) ? 1 : keys_};
    while (!shape.empty() && shape[0] == 1 && OneIn(2)) shape.erase(shape.begin());
    return shape;
  }

  void AddDense() {
    HostTensor dense = plan::Zeros("dense", DType::kBool, ScoreShape()).value();
    const int rarity = Pick({2, 2, 200});
    const bool mostly = OneIn(2);
    for (std::byte& cell : dense.data)
      cell = std::byte(OneIn(rarity) != mostly ? 1 << Below(8) : 0);
    in_.mask.dense = call_.Hold(std::move(dense));
  }

  void AddTileLists() {
    TileLists lists = {Pick({1, 5, 16, 128}), Pick({3, 16, 64, 128})};
    const int columns = CeilDiv(keys_, lists.tile_keys);
    lists.shape = {count_, OneOr(heads_), CeilDiv(queries_, lists.tile_queries), columns};
    const bool has_rule = in_.mask.causal != Causal::kNone || !in_.mask.dense.absent();
    const bool with_full = has_rule && !OneIn(4);
    std::vector<int32_t> order(columns);
    std::iota(order.begin(), order.end(), 0);
    for (int row = 0; row < lists.shape[0] * lists.shape[1] * lists.shape[2]; ++row) {
      std::shuffle(order.begin(), order.end(), random_);
      lists.kv_num_blocks.push_back(Below(columns + 1));
      lists.kv_indices.insert(lists.kv_indices.end(), order.begin(), order.end());
      if (!with_full) continue;
      lists.full_kv_num_blocks.push_back(Below(columns + 1 - lists.kv_num_blocks.back()));
      lists.full_kv_indices.insert(lists.full_kv_indices.end(), order.rbegin(), order.rend());
    }
    in_.mask.tiles = std::move(lists);
  }

  void AddNeighborhood() {
    count_ = 1 + Below(2);
    const int axes = 1 + Below(3);
    plan::Shape grid = {count_};
    queries_ = 1;
    for (int a = 0; a < axes; ++a) {
      const int extent = 1 + Below(std::array{140, 14, 7}[axes - 1]);
      const int dilation = OneIn(2) ? 1 : 1 + Below(std::max(1, std::min(4, extent / 2)));
      const int kernel = 2 + Below(std::max(1, extent / dilation - 1));
      in_.mask.neighborhood.push_back({kernel, OneOr(1 + Below(kernel)), dilation, OneIn(3)});
      grid.push_back(extent);
      queries_ *= extent;
    }
    const auto tensor = [&](plan::Shape shape, int heads, int size) {
      shape.insert(shape.end(), {heads, size});
      return Random(dtype_, shape);
    };
    in_.q = tensor(grid, heads_, size_);
    in_.k = tensor(grid, kv_heads_, size_);
    in_.v = tensor(grid, kv_heads_, value_size_);
    keys_ = queries_;
    if (!OneIn(3)) return;
    const int additional = Pick({0, 1, 5, 64, 65});
    keys_ += additional;
    in_.additional_k = tensor({count_, additional}, kv_heads_, size_);
    in_.additional_v = tensor({count_, additional}, kv_heads_, value_size_);
  }

  Tensor PerHead(int heads, float low, float high) {
    const plan::Shape shape =
        OneIn(2) ? plan::Shape{OneOr(heads)} : plan::Shape{OneOr(count_), OneOr(heads)};
    std::vector<float> values = RandomFloats(plan::ElementsOf(shape), random_());
    for (float& value : values) value = low + (high - low) * std::abs(value);
    return call_.Hold(DType::kF32, shape, values);
  }

  void AddTerms() {
    if (OneIn(4)) in_.scale = Pick({0.0F, -0.3F, 0.1F, 1.0F});
    if (OneIn(7)) in_.softcap = Pick({0.5F, 2.0F, 50.0F});
    if (OneIn(7)) in_.alibi_slopes = PerHead(heads_, 0, 0.1F);
    if (OneIn(6)) in_.sinks = PerHead(heads_, -3, 5);
    if (OneIn(8))
      in_.dropout = {Pick({0.1F, 0.5F}), random_() << 20 | 1, static_cast<uint32_t>(Below(3))};
    for (Tensor* scale : {&in_.q_scale, &in_.k_scale, &in_.v_scale}) {
      if (OneIn(IsFp8(dtype_) ? 2 : 16)) *scale = PerHead(kv_heads_, 0.25F, 1);
    }
    if (!OneIn(6)) return;
    const plan::Shape shape = ScoreShape();
    std::vector<float> values = RandomFloats(plan::ElementsOf(shape), random_(), 3);
    const int rarity = Pick({2, 1000});
    for (float& value : values) value = OneIn(rarity) ? -INFINITY : value;
    in_.bias = call_.Hold(Pick({DType::kF32, DType::kF16, DType::kBf16}), shape, values);
  }

  std::mt19937_64 random_;
  const bool gpu_;
  OwnedCall call_;
  AttentionInputs& in_ = call_.in;
  DType dtype_ = DType::kF32;
  int heads_ = 0;
  int kv_heads_ = 0;
  int size_ = 0;
  int value_size_ = 0;
  int count_ = 0;
  int queries_ = 0;  // The longest, as is the next.
  int keys_ = 0;
};

// A difference is measured against the larger of 1 and the wanted value.
testing::AssertionResult Near(const char* name, const HostTensor& found, const HostTensor& wanted,
                              float tolerance) {
  if (found.shape != wanted.shape)
    return testing::AssertionFailure() << name << " has another shape";
  const std::vector<float> a = Floats(found);
  const std::vector<float> b = Floats(wanted);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) continue;
    if (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= tolerance * std::max(1.0F, std::abs(b[i])))
      continue;
    return testing::AssertionFailure()
           << name << "[" << i << "] of " << plan::ShapeText(found.shape) << " is " << a[i]
           << ", and the reference gives " << b[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace

Tensor OwnedCall::Hold(DType dtype, plan::Shape shape, const std::vector<float>& values) {
  HostTensor tensor = plan::Zeros("a test's tensor", dtype, std::move(shape)).value();
  if (!values.empty()) Narrow(values.data(), std::ssize(values), dtype, tensor.data.data());
  return Hold(std::move(tensor));
}

HostTensor OwnedCall::Random(DType dtype, plan::Shape shape, uint64_t seed) {
  HostTensor tensor = plan::Zeros("a test's tensor", dtype, std::move(shape)).value();
  const std::vector<float> values = RandomFloats(plan::ElementsOf(tensor.shape), seed);
  if (!IsFp8(dtype) && !values.empty())
    Narrow(values.data(), std::ssize(values), dtype, tensor.data.data());
  for (size_t i = 0; IsFp8(dtype) && i < values.size(); ++i) {
    // The codes from 0x20 up to 0x40 are below 2 in both formats.
    tensor.data[i] =
        std::byte((values[i] < 0 ? 0xA0 : 0x20) + static_cast<int>(31 * std::abs(values[i])));
  }
  return tensor;
}

OwnedCall& OwnedCall::Operands(DType dtype, const plan::Shape& q, const plan::Shape& k) {
  in.q = Hold(Random(dtype, q, 1));
  in.k = Hold(Random(dtype, k, 2));
  in.v = Hold(Random(dtype, k, 3));
  return *this;
}

void OwnedCall::Spread(uint32_t seed) {
  std::mt19937 random(seed);
  for (Tensor* tensor : {&in.q, &in.k, &in.v, &in.additional_k, &in.additional_v}) {
    if (tensor->data.empty()) continue;
    const plan::Shape shape = tensor->shape;
    const int heads = static_cast<int>(shape.size()) - 2;
    std::vector<int> order(shape.size());  // From the innermost dimension out.
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2 == 0) std::rotate(&order[1], &order[2], &order[heads] + (heads == 1 ? 2 : 1));
    plan::Shape strides(shape.size());
    int64_t extent = 1;
    for (const int axis : order) {
      const bool may_skip = axis == 0 || axis == heads || axis == heads - 1;
      strides[axis] = extent + (may_skip ? random() % 3 : 0);
      extent = strides[axis] * shape[axis];
    }
    const int size = SizeOf(tensor->dtype);
    std::vector<std::byte> data;
    for (int64_t i = 0; i < plan::ElementsOf(shape); ++i) {
      int64_t at = 0;
      for (int64_t axis = heads + 1, rest = i; axis >= 0; rest /= shape[axis--]) {
        at += rest % shape[axis] * strides[axis];
      }
      data.resize(std::max<size_t>(data.size(), (at + 1) * size), std::byte{0xFF});
      std::copy_n(&tensor->data[i * size], size, &data[at * size]);
    }
    *tensor = Hold({tensor->dtype, shape, data});
    tensor->strides = strides;
  }
}

std::vector<float> Floats(const HostTensor& tensor) {
  std::vector<float> values(plan::ElementsOf(tensor.shape));
  if (!values.empty()) Widen(tensor.dtype, tensor.data.data(), std::ssize(values), values.data());
  return values;
}

OwnedCall RandomCall(uint32_t seed, Device device) { return Generator(seed, device).Make(); }

testing::AssertionResult MatchesReference(Attention& attention, const AttentionInputs& inputs) {
  AttentionInputs exact = inputs;
  exact.kernel = "reference";
  exact.device = {};
  exact.output_dtype = DType::kF32;
  const absl::StatusOr<AttentionResult> wanted = OpenAttention()->Attend(exact);
  const absl::StatusOr<AttentionResult> found = attention.Attend(inputs);
  if (!wanted.ok() || !found.ok()) {
    return testing::AssertionFailure() << wanted.status() << ", " << found.status();
  }
  // A GPU rounds the weights to the inputs' type, and dropout scales their errors up.
  const bool gpu = attention.Explain(inputs)->kernel.starts_with("cuda");
  const float weights = gpu ? RoundingOf(inputs.q.dtype) / (1 - inputs.dropout.rate) : 0;
  const testing::AssertionResult output = Near("output", found->output, wanted->output,
                                               1e-5F + weights + RoundingOf(found->output.dtype));
  return output ? Near("lse", found->lse, wanted->lse, gpu ? 1e-4F : 1e-5F) : output;
}

}  // namespace sardine::kernels::attention
