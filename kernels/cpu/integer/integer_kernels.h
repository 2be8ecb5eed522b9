// Products of quantized weights and rounded inputs. This folder needs only the standard library, so
// that a test can build it for another processor.
//
// A group's 32 products are summed exactly, as integers. An output is then one chain of fused
// sum += integer * (the input's scale * the weight's), over the groups in order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/cpu/integer/panel.h"

namespace sardine::kernels::cpu {

inline constexpr int kMaxIntegerRows = 96;

// A group of one row's inputs, twice over, so that any rotation of it is one load.
struct alignas(64) InputGroup {
  int8_t values[2 * kQuantizedGroup];
};

struct InputFactors {
  float scale;
  int32_t offset;  // Added to a sum, it takes the weights' zero out again.
};

// Up to kMaxIntegerRows rows, as QuantizeInputs has them. Both arrays are [group][row].
struct RoundedRows {
  InputGroup* groups = nullptr;
  InputFactors* factors = nullptr;
  int count = 0;
};

struct IntegerTask {
  RoundedRows in;
  PanelShape shape;
  const std::byte* weights = nullptr;  // The first of `panels`.
  int panels = 0;
  float* sums = nullptr;  // The results: [row][panel][2 * lanes].
  int64_t pitch = 0;      // From one row of them to the next.
};

struct IntegerKernels {
  std::string_view name;  // Starts with that of the KernelSet whose panels it reads.
  int lanes;              // 0 for any.

  // Fills in row `row` of `out`, for weights of that quantization.
  void (*round)(std::span<const float> in, Quantization quantization, RoundedRows out, int row);
  void (*multiply)(const IntegerTask& task);
  // For benchmarks: runs `rounds` of independent dot products of bytes into 32-bit sums, and
  // returns the operations done.
  double (*burn)(int64_t rounds);
};

// Those that this processor can run, the fastest first. The last is portable.
std::vector<IntegerKernels> SupportedIntegerKernels();

// The parts of SupportedIntegerKernels. Each list is empty on other processors.
std::vector<IntegerKernels> X86IntegerKernels();
std::vector<IntegerKernels> NeonIntegerKernels();
void RoundPortably(std::span<const float> in, Quantization quantization, RoundedRows out, int row);

}  // namespace sardine::kernels::cpu
