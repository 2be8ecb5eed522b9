// A mixture of experts, routed and grouped on the device. Backend describes what it computes.
#pragma once

#include <vector>

#include "kernels/cuda/matmul.h"

namespace sardine::kernels::gpu {

// One block groups the rows, with a thread for each expert.
inline constexpr int kMaxExperts = 1024;

// One of the experts that a row goes through.
struct Route {
  int32_t expert = 0;
  float weight = 0;
  int32_t place = 0;  // Its row among the grouped ones.
};

// Device memory for one MixExperts at a time, with `size` entries in each list. That is the most
// rows times the chosen experts, and no tile that is listed has less than one of those.
struct RouteLists {
  Route* routes = nullptr;  // [rows][chosen], the best first.
  RowTile* tiles = nullptr;
  int64_t size = 0;
};

struct ExpertsArgs {
  DeviceRows in;
  DeviceRows scores;
  DeviceRows out;
  RowCount rows;
  Routing routing;
  const float* bias = nullptr;
  const float* scales = nullptr;
  RouteLists lists;
  // In order, with their activations, which are the grouped rows.
  std::vector<MatmulArgs> gate_up;
  std::vector<MatmulArgs> down;
};

// The first ends with gate_up, and the second starts with down. Together they are six launches,
// however many experts there are, if all are in one form and have no order. No grid depends on the
// routes.
std::vector<LaunchPtr> StartExperts(const ExpertsArgs& args, int multiprocessors);
std::vector<LaunchPtr> FinishExperts(const ExpertsArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu
