// The instructions in which lanes use each other's registers.
#include <algorithm>

#include "tests/emulator/emulator.h"
#include "tests/emulator/halves.h"
#include "tests/emulator/warp.h"

namespace sardine::emulator {
namespace {

void CheckAllAreMembers(const Warp& warp, const Operand& members) {
  if (std::ranges::count(warp.Get<LaneMask>(members), kAllLanes) == kLanes) return;
  throw Fault{"the PTX interpreter does not know instructions for part of a warp"};
}

// d|p, a, b, c, members. `c` has the highest lane that may be read, and the bits of a segment.
void ShuffleButterfly(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const std::vector<Operand>& operands = instruction.operands;
  CheckAllAreMembers(warp, operands[5]);
  const auto given = warp.Get<uint32_t>(operands[2]);
  const auto distance = warp.Get<uint32_t>(operands[3]);
  const auto limits = warp.Get<uint32_t>(operands[4]);
  Lanes<uint32_t> got;
  Lanes<uint32_t> in_range;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const uint32_t segment = limits[lane] >> 8 & 31;
    const uint32_t source = lane ^ (distance[lane] & 31);
    in_range[lane] = source <= ((lane & segment) | (limits[lane] & 31 & ~segment)) ? 1 : 0;
    got[lane] = given[in_range[lane] != 0 ? source : lane];
  }
  warp.Set(operands[0], got, lanes);
  warp.Set(operands[1], in_range, lanes);
}

void VoteAny(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  CheckAllAreMembers(warp, instruction.operands[2]);
  auto votes = warp.Get<uint32_t>(instruction.operands[1]);
  votes.fill(std::ranges::any_of(votes, [](uint32_t vote) { return (vote & 1) != 0; }) ? 1 : 0);
  warp.Set(instruction.operands[0], votes, lanes);
}

// The ISA does not say how the sum is rounded. Real tensor cores have been measured to truncate,
// which loses more than rounding does, so this truncates too.
float AddTruncating(float a, float b) {
  constexpr uint64_t kBitsOfAFloat = ~uint64_t{0} << 29;
  const double sum = static_cast<double>(a) + b;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & kBitsOfAFloat));
}

// A register of pairs is a matrix of 8 by 8: lane 4 * group + place has elements 2 * place and the
// next, of line `group`.
template <DType Type>
std::array<float, 64> Widened(const Lanes<uint32_t>& pairs) {
  std::array<float, 64> matrix;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int half = 0; half < 2; ++half) matrix[2 * lane + half] = HalfOf<Type>(pairs[lane], half);
  }
  return matrix;
}

// D = A[16][16] * B[16][8] + C, with the operands d0-d3, a0-a7 and b0-b3 in pairs, and c0-c3. By
// "Matrix Fragments for mma.m16n8k16" in the PTX ISA, lane 4 * group + place holds:
//
//   a[i]        row group + 8 * (i / 2 % 2)           column 2 * place + i % 2 + 8 * (i / 4)
//   b[i]        row 2 * place + i % 2 + 8 * (i / 2)   column group
//   c[i], d[i]  row group + 8 * (i / 2)               column 2 * place + i % 2
template <DType Type>
void Mma(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  using Row [[gnu::vector_size(32)]] = float;
  const std::vector<Operand>& operands = instruction.operands;
  Row b[16];
  for (int far = 0; far < 2; ++far) {
    const auto columns = Widened<Type>(warp.Get<uint32_t>(operands[8 + far]));
    for (int k = 0; k < 8; ++k) {
      for (int column = 0; column < 8; ++column) b[8 * far + k][column] = columns[8 * column + k];
    }
  }
  std::array<Lanes<float>, 4> sums;
  for (int low = 0; low < 2; ++low) {
    Row rows[8] = {};
    for (int far = 0; far < 2; ++far) {
      const auto a = Widened<Type>(warp.Get<uint32_t>(operands[4 + low + 2 * far]));
      for (int k = 0; k < 8; ++k) {
        for (int row = 0; row < 8; ++row) rows[row] += a[8 * row + k] * b[8 * far + k];
      }
    }
    const auto products = std::bit_cast<std::array<float, 64>>(rows);
    const auto even = warp.Get<float>(operands[10 + 2 * low]);
    const auto odd = warp.Get<float>(operands[11 + 2 * low]);
    for (int lane = 0; lane < kLanes; ++lane) {
      sums[2 * low][lane] = AddTruncating(even[lane], products[2 * lane]);
      sums[2 * low + 1][lane] = AddTruncating(odd[lane], products[2 * lane + 1]);
    }
  }
  for (int i = 0; i < 4; ++i) warp.Set(operands[i], sums[i], lanes);
  ++counters().mmas;
}

}  // namespace

void AddWarpInstructions(Opcodes& opcodes) {
  constexpr Flow kFlow = Flow::kWholeWarp;
  opcodes["shfl.sync.bfly.b32"] = {ShuffleButterfly, 6, kFlow};
  opcodes["vote.sync.any.pred"] = {VoteAny, 3, kFlow};
  opcodes["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"] = {Mma<DType::kF16>, 14, kFlow};
  opcodes["mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"] = {Mma<DType::kBf16>, 14, kFlow};
}

}  // namespace sardine::emulator
