// Tiles and numbers of stages that the product's kernel might take, to be tried on a real GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/gpu_clock.h"
#include "kernels/cuda/matmul.h"

namespace sardine {

struct CandidateTile {
  std::string name;
  int tokens = 0;
  kernels::gpu::LaunchPtr (*launch)(const kernels::gpu::MatmulArgs&) = nullptr;
};

std::vector<CandidateTile> CandidateTiles();

// Times a product as "shipped", and with each candidate that suits its rows and that the device
// takes. One that gives other bits than the shipped tile is an error. `numbers` are as for the
// command `tiles`.
absl::StatusOr<Timings> SweepTiles(std::span<const int> numbers);

}  // namespace sardine
