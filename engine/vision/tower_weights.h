#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/model/formats/tensors.h"
#include "engine/vision/patches.h"
#include "engine/vision/tower_config.h"

namespace sardine::vision {

struct Product {
  kernels::Owned<kernels::Matrix> matrix;
  // The least and greatest input, and then output, in a tower that is clipped.
  std::array<float, 4> bounds = {};
};

struct TowerLayer {
  std::array<model::Norm, 4> norms;  // As in TowerNames.
  // These two are one product each. Where they are clipped, each module has its own.
  std::vector<Product> qkv;
  std::vector<Product> up;
  kernels::Owned<kernels::Rows> q_norm;
  kernels::Owned<kernels::Rows> k_norm;
  Product output;
  Product down;
};

struct Merger {
  model::Norm patch_norm;
  std::array<std::vector<float>, 2> standardization;
  model::Norm token_norm;
  kernels::Owned<kernels::Matrix> hidden;
  kernels::Owned<kernels::Matrix> output;
};

struct TowerWeights {
  kernels::Owned<kernels::Matrix> patches;
  // The positions are not read yet, and come in one or two parts.
  std::vector<kernels::TensorSource> position_sources;
  kernels::Owned<kernels::Rows> frequencies;  // For RopeAngles, with a patch's line as axis 1.
  kernels::Owned<kernels::Rows> axes;
  model::Norm value_norm;
  std::vector<TowerLayer> layers;
  std::vector<Merger> mergers;
};

// The layers' products are rounded to `quantization`, and the others only to int16. What has been
// loaded stays in `weights` even if it fails, for the caller to free when the device allows.
absl::Status LoadTowerWeights(const TowerConfig& config, model::Tensors& tensors,
                              kernels::WeightStore& store, kernels::Quantization quantization,
                              TowerWeights& weights);

int64_t PositionBytes(const TowerWeights& weights);
absl::StatusOr<PositionTable> ReadPositions(const TowerConfig& config, const TowerWeights& weights);

}  // namespace sardine::vision
