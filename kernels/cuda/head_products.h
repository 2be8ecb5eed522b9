// A product with a matrix for each head. Backend describes what it computes.
#pragma once

#include <vector>

#include "kernels/cuda/matmul.h"

namespace sardine::kernels::gpu {

struct HeadProductArgs {
  DeviceRows in;
  DeviceRows out;
  RowCount rows;
  int32_t heads = 0;
  int32_t passed = 0;
  std::vector<MatmulArgs> products;  // With their activations, which have each head's rows in turn.
  RowTile* tiles = nullptr;          // Room for one for each row and head.
};

std::vector<LaunchPtr> LinearByHead(const HeadProductArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu
