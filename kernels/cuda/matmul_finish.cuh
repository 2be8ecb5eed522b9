// From a product's sums to its outputs: adapters' addends, the bias, the activation and the gate.
// Every kernel ends with this code, so it does not matter which of them finishes an output.
#pragma once

#include <numbers>

#include "kernels/cuda/matmul_work.cuh"

namespace sardine::kernels::gpu::matmul {

inline constexpr float kInverseRootOfTwo = std::numbers::sqrt2_v<float> / 2;

// Of one token and eight neighbouring rows of weights, from a multiple of eight. Where there are
// gates, the even rows are theirs.
class EightSums {
 public:
  static constexpr int kSize = 8;

  static __device__ __forceinline__ EightSums From(const float* from) {
    const auto* fours = reinterpret_cast<const float4*>(from);
    return {Load(fours), Load(fours + 1)};
  }

  __device__ __forceinline__ void Add(const EightSums& other) {
    SARDINE_UNROLL
    for (int i = 0; i < kSize; ++i) y_[i] += other.y_[i];
  }

  __device__ __forceinline__ void To(float* to) const {
    Store(As<float4>(to), {y_[0], y_[1], y_[2], y_[3]});
    Store(As<float4>(to) + 1, {y_[4], y_[5], y_[6], y_[7]});
  }

  __device__ __forceinline__ void Finish(const MatmulArgs& args, const StepData& step, int matrix,
                                         int token, int output) {
    const int count = args.weight_rows - output;  // It may be more than there are here.
    if (args.addends.pitch > 0) AddAddends(args, step, token, output);
    if (args.bias != nullptr) {
      Add(From(args.bias + int64_t{matrix} * PitchOf(args.weight_rows) + output));
    }
    if (args.activation != Activation::kNone) Activate(args);
    if (args.gated) {
      SARDINE_UNROLL
      for (int i = 0; i < kSize / 2; ++i) y_[i] = y_[2 * i] * y_[2 * i + 1];
      StoreFirst<kSize / 2>(args.out, token, output / 2, count / 2);
      return;
    }
    const int column = args.first_output + output;
    if (args.multiplies) {
      SARDINE_UNROLL
      for (int i = 0; i < kSize; ++i) {
        if (i < count) y_[i] *= LoadOne(args.out, token, column + i);
      }
    }
    StoreFirst<kSize>(args.out, token, column, count);
  }

 private:
  __device__ __forceinline__ EightSums(float4 a, float4 b)
      : y_{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w} {}

  // An output with no term has a zero there, and must keep its bits.
  __device__ __forceinline__ void AddAddends(const MatmulArgs& args, const StepData& step,
                                             int token, int output) {
    const int place = Load(args.addends.places.In(step) + token);
    if (place == kNoPlace) return;
    const float* own = As<float>(step.scratch + args.addends.offset) +
                       int64_t{place} * args.addends.pitch + (args.gated ? output / 2 : output);
    SARDINE_UNROLL
    for (int i = 0; i < kSize; ++i) {
      const int at = args.gated ? i / 2 + i % 2 * (args.weight_rows / 2) : i;
      const float addend = output + i < args.weight_rows ? Load(own + at) : 0;
      y_[i] += addend == 0 ? kNoSum : addend;
    }
  }

  __device__ __forceinline__ void Activate(const MatmulArgs& args) {
    if (args.activation == Activation::kGelu) {
      Apply(args.gated, [](float x) { return 0.5F * x * (1 + erff(x * kInverseRootOfTwo)); });
    } else if (args.activation == Activation::kTanh) {
      Apply(args.gated,
            [cap = args.cap, inverse = 1 / args.cap](float x) { return cap * tanhf(x * inverse); });
    } else if (args.activation == Activation::kReluSquared ||
               args.activation == Activation::kRelu) {
      Apply(args.gated, [&](float x) {
        return x < 0 ? 0 : x * (args.activation == Activation::kRelu ? 1 : x);
      });
    } else if (args.activation == Activation::kClampedSwish ||
               args.activation == Activation::kClampedPlusOne) {
      Clamp(args);
    } else {
      // Since (1 + tanh u) / 2 = sigmoid(2u), both of the others are x * sigmoid(a x + b x^3).
      const float a = args.activation == Activation::kSilu ? 1 : kGeluLinear;
      const float b = args.activation == Activation::kSilu ? 0 : kGeluCubic;
      Apply(args.gated, [=](float x) { return __fdividef(x, 1 + expf(-x * fmaf(b * x, x, a))); });
    }
  }

  // Only here do a gated matrix's odd rows, the up projection's, have an activation.
  __device__ __forceinline__ void Clamp(const MatmulArgs& args) {
    SARDINE_UNROLL
    for (int i = 0; i < kSize; ++i) {
      const float x = y_[i] > args.cap ? args.cap : y_[i];
      const bool up = args.activation == Activation::kClampedPlusOne || (args.gated && i % 2 == 1);
      y_[i] = up ? (x < -args.cap ? -args.cap : x) + 1 : __fdividef(x, 1 + expf(-kSwishSlope * x));
    }
  }

  template <typename Function>
  __device__ __forceinline__ void Apply(bool gates_only, Function function) {
    SARDINE_UNROLL
    for (int i = 0; i < kSize; i += 2) y_[i] = function(y_[i]);
    if (gates_only) return;
    SARDINE_UNROLL
    for (int i = 1; i < kSize; i += 2) y_[i] = function(y_[i]);
  }

  // No more than `count`. They go one by one at the end of a row, and in a piece that starts
  // between two vectors.
  template <int Count>
  __device__ __forceinline__ void StoreFirst(const DeviceRows& out, int row, int column,
                                             int count) const {
    const bool together = count >= Count && column % Count == 0;
    if (out.dtype == DType::kF32) {
      StoreRun<Count>(out.Row<float>(row) + column, together, count, [&](int i) { return y_[i]; });
      return;
    }
    uint32_t pairs[Count / 2];
    SARDINE_UNROLL
    for (int i = 0; i < Count / 2; ++i) pairs[i] = PackAs(out.dtype, y_[2 * i], y_[2 * i + 1]);
    uint16_t* to = out.Row<uint16_t>(row) + column;
    if (together) {
      StoreRun<Count / 2>(As<uint32_t>(to), true, Count, [&](int i) { return pairs[i]; });
    } else {
      StoreRun<Count>(to, false, count, [&](int i) { return pairs[i / 2] >> i % 2 * 16; });
    }
  }

  template <int Count, typename T, typename Element>
  static __device__ __forceinline__ void StoreRun(T* to, bool together, int count,
                                                  Element element) {
    struct alignas(std::min<size_t>(16, Count * sizeof(T))) Run {
      T elements[Count];
    } run;
    SARDINE_UNROLL
    for (int i = 0; i < Count; ++i) run.elements[i] = static_cast<T>(element(i));
    if (together) {
      Store(As<Run>(to), run);
      return;
    }
    SARDINE_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (i < count) Store(to + i, run.elements[i]);
    }
  }

  float y_[kSize];
};

__device__ __forceinline__ float* PartialsAt(const MatmulArgs& args, const StepData& step,
                                             int segment, int token, int output) {
  const int64_t row = int64_t{segment} * args.rows.most + token;
  return As<float>(step.scratch + args.partials) + row * PitchOf(args.weight_rows) + output;
}

// Sums on their way through shared memory, from the tensor cores' layout to runs of outputs. With
// this pitch neither side has bank conflicts.
template <int Outputs, int Tokens>
struct StagedSums {
  static constexpr int kPitch = Outputs + 4;
  static constexpr int kBytes = Tokens * kPitch * int{sizeof(float)};

  float* data;

  __device__ __forceinline__ float* At(int token, int output) const {
    return data + token * kPitch + output;
  }

  // nvcc stores a pair by halves if its address was reckoned in floats.
  __device__ __forceinline__ void PutPair(int token, int output, float2 pair) const {
    Store(As<float2>(data) + token * (kPitch / 2) + output / 2, pair);
  }

  // By so many threads together.
  template <int Threads>
  __device__ __forceinline__ void Finish(const MatmulArgs& args, const StepData& step,
                                         const Work& work, unsigned thread) const {
    constexpr int kAcross = Outputs / EightSums::kSize;
    constexpr int kDown = Outputs < 32 ? 8 : 2;  // The tokens that neighbouring lanes have.
    static_assert(Threads % (kAcross * kDown) == 0);
    const auto own = static_cast<int>(thread / kDown % kAcross * EightSums::kSize);
    const int output = work.output + own;
    if (output >= args.weight_rows) return;
    const int tokens = std::min(Tokens, work.tile.rows.end - work.tile.rows.begin);
    SARDINE_KEEP_LOOP
    for (auto line = static_cast<int>(thread / (kAcross * kDown) * kDown + thread % kDown);
         line < tokens; line += Threads / kAcross) {
      EightSums sums = EightSums::From(At(line, own));
      const int token = work.tile.rows.begin + line;
      if (args.spread()) {
        sums.To(PartialsAt(args, step, work.segment, token, output));
      } else {
        sums.Finish(args, step, work.tile.matrix, token, output);
      }
    }
  }
};

}  // namespace sardine::kernels::gpu::matmul
