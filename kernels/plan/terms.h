// The operator's optional terms, as the kernels of every device take them.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/host_device.h"
#include "kernels/philox.h"
#include "sardine/types.h"

namespace sardine::kernels::plan {

// A number for each sequence and head. Absent if `data` is null.
struct PerHead {
  const float* data = nullptr;
  int64_t sequence_stride = 0;
  int64_t head_stride = 0;

  constexpr const float* At(int32_t sequence, int32_t head) const {
    return data + sequence * sequence_stride + head * head_stride;
  }
  constexpr float Or(float absent, int32_t sequence, int32_t head) const {
    return data == nullptr ? absent : *At(sequence, head);
  }
  bool operator==(const PerHead&) const = default;
};

struct Bias {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t sequence_stride = 0;  // In bytes, as are the others.
  int64_t head_stride = 0;
  int64_t query_stride = 0;
  int64_t key_stride = 0;

  constexpr const std::byte* Row(int32_t sequence, int32_t head, int32_t query) const {
    return data + sequence * sequence_stride + head * head_stride + query * query_stride;
  }
  bool operator==(const Bias&) const = default;
};

// A draw is 16 bits, so one block of Philox serves eight neighbouring keys.
struct DropoutDraws {
  static constexpr int kKeysPerBlock = 8;
  using Block = std::array<uint32_t, 4>;

  uint64_t seed = 0;
  uint32_t offset = 0;
  uint32_t threshold = 0;  // The lowest draw that is kept. With 0, all are.

  constexpr Block BlockOf(int32_t sequence, int32_t head, int32_t query, int32_t key) const {
    return Philox(seed, {static_cast<uint32_t>(key / kKeysPerBlock), static_cast<uint32_t>(query),
                         static_cast<uint32_t>(head), offset + sequence});
  }
  constexpr bool Keeps(const Block& block, int32_t key) const {
    // Choosing, and not indexing, keeps the block in a GPU's registers.
    const uint32_t low = (key & 2) != 0 ? block[1] : block[0];
    const uint32_t high = (key & 2) != 0 ? block[3] : block[2];
    return (((key & 4) != 0 ? high : low) >> (key & 1) * 16 & 0xFFFF) >= threshold;
  }
  bool operator==(const DropoutDraws&) const = default;
};

struct Terms {
  float scale = 1;
  float softcap = 0;
  Bias bias;
  PerHead slopes;
  PerHead sinks;
  PerHead q_scale;  // By KV head, as are the next two.
  PerHead k_scale;
  PerHead v_scale;
  DropoutDraws dropout;
  float kept_scale = 1;  // 1 / (1 - the dropout rate)

  bool operator==(const Terms&) const = default;
};

// The tiled kernels work in base 2. A finite logit stays finite, since masks are often written as
// the lowest finite number, and a row of those is not an empty row.
constexpr float ToBase2(float logit) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const float scaled = logit * std::numbers::log2e_v<float>;
  if (logit > kLargest || logit < -kLargest) return logit;
  return scaled > kLargest ? kLargest : (scaled < -kLargest ? -kLargest : scaled);
}

// A row's softmax in base 2, once all its keys are in, with its sink logit.
class RowTotal {
 public:
  SARDINE_HOST_DEVICE RowTotal(float max, float sum, float sink) : max_(max), sum_(sum) {
    if (sink < std::numeric_limits<float>::lowest()) return;
    max_ = fmaxf(max, ToBase2(sink));
    rescale_ = exp2f(max - max_);
    sum_ = sum * rescale_ + exp2f(ToBase2(sink) - max_);
  }

  // For the weighted values.
  SARDINE_HOST_DEVICE float Scale() const { return sum_ == 0 ? 0 : rescale_ / sum_; }
  SARDINE_HOST_DEVICE float Lse() const {
    const float lse = max_ + log2f(sum_);
    return fabsf(lse) == std::numeric_limits<float>::max() ? lse : lse * std::numbers::ln2_v<float>;
  }

 private:
  float max_;
  float sum_;
  float rescale_ = 1;
};

}  // namespace sardine::kernels::plan
