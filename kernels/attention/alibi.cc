#include <algorithm>
#include <bit>
#include <cmath>

#include "sardine/attention.h"

namespace sardine {

std::vector<float> AlibiSlopes(int heads) {
  const auto whole = static_cast<int>(std::bit_floor<unsigned>(std::max(heads, 1)));
  std::vector<float> slopes;
  slopes.reserve(std::max(heads, 0));
  for (int h = 0; h < heads; ++h) {
    const double steps = h < whole ? h + 1 : h - whole + 0.5;
    slopes.push_back(static_cast<float>(std::exp2(-8 * steps / whole)));
  }
  return slopes;
}

}  // namespace sardine
