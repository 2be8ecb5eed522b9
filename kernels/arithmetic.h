#pragma once

namespace sardine::kernels {

// Every CPU and every build with the same version gives the same bits for the same weights,
// settings and tokens. A change to any of those bits takes the next number, and a line in
// CHANGELOG.md. The golden bits in tests/arithmetic hold a build to it.
inline constexpr int kArithmeticVersion = 1;

}  // namespace sardine::kernels
