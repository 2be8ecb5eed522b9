// Tiles, stages and numbers of segments that the products might take, to be tried on a real GPU.
#pragma once

#include <span>
#include <vector>

#include "bench/gpu_clock.h"
#include "kernels/cuda/matmul_tiles.h"

namespace sardine {

struct CandidateTile {
  kernels::gpu::matmul::Tile tile;
  int depth = 0;
  int warps = 0;
  int stages = 0;
};

// None of them may be a tile that ships. The first two are for bf16.
std::vector<CandidateTile> PortableCandidates();
std::vector<CandidateTile> HopperCandidates();
std::vector<CandidateTile> HopperFp8Candidates();

// Times a product in bf16 as "shipped". Then, in each family of kernels that the device has, it
// times other numbers of segments, and each candidate that suits the rows and that the device
// takes. One that gives other bits than the shipped tile does with as many segments is an error.
// `numbers` are as for the command `tiles`.
absl::StatusOr<Timings> SweepTiles(std::span<const int> numbers);

}  // namespace sardine
