// What a product by wgmma is launched with.
#pragma once

#include <array>

#include "kernels/cuda/hopper/tensor_map.h"
#include "kernels/cuda/matmul_tiles.h"

namespace sardine::kernels::gpu::matmul {

// A stage has so many bytes of each row, which is one swizzled line.
inline constexpr int kLineBytes = 128;
// TMA copies no less than 16 bytes of a row, so a stage has the inputs' scales for four groups.
inline constexpr int kScalesTogether = 4;

struct HopperArgs {
  TensorMap weights;
  TensorMap inputs;
  TensorMap weight_scales;  // These two are for FP8.
  TensorMap input_scales;
  MatmulArgs product;
  std::array<int, 3> grid = {};  // Of the work, which the blocks take in turn.

  bool operator==(const HopperArgs&) const = default;
};

struct HopperKernel {
  void (*function)(HopperArgs, StepData) = nullptr;
  int outputs = 0;
  int tokens = 0;
  int threads = 0;
  int shared_bytes = 0;
  int resident = 1;  // The blocks that a multiprocessor holds.
};

LaunchPtr HopperLaunch(const HopperKernel& kernel, const MatmulArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu::matmul
