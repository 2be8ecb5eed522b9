// What operators and logs call a GPU's fast paths.
#pragma once

#include <array>
#include <string>

#include "kernels/cuda/cuda_backend.h"

namespace sardine::kernels::gpu {

struct PathName {
  const char* name;
  bool FastPaths::* flag;
};

inline constexpr std::array<PathName, 4> kPathNames = {{
    {"hopper-products", &FastPaths::hopper_products},
    {"hopper-attention", &FastPaths::hopper_attention},
    {"fp8-products", &FastPaths::fp8_products},
    {"dependent-launch", &FastPaths::dependent_launch},
}};

inline constexpr FastPaths kAllPaths = {true, true, true, true};

// Each with a "+" before it, for the end of a backend's name.
inline std::string SuffixOf(const FastPaths& paths) {
  std::string suffix;
  for (const auto& [name, flag] : kPathNames) {
    if (paths.*flag) suffix.append("+").append(name);
  }
  return suffix;
}

}  // namespace sardine::kernels::gpu
