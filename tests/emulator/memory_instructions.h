// How instructions find memory.
#pragma once

#include "tests/emulator/warp.h"

namespace sardine::emulator {

// Where the other spaces appear among generic addresses.
inline constexpr uint64_t kSharedWindow = uint64_t{1} << 48;
inline constexpr uint64_t kLocalWindow = uint64_t{2} << 48;
inline constexpr uint64_t kParameterWindow = uint64_t{3} << 48;

// Each lane's address, which in `lanes` must be a multiple of `bytes`.
Lanes<uint64_t> AlignedAddresses(const Warp& warp, const Operand& operand, uint32_t bytes,
                                 LaneMask lanes);

// Checks one lane's access, and gives the place where its bytes really are.
std::byte* InGlobal(Warp& warp, int lane, uint64_t address, uint32_t bytes, GlobalRaces::Kind kind);

}  // namespace sardine::emulator
