// The instructions in which lanes use each other's registers.
#include <algorithm>

#include "tests/emulator/emulator.h"
#include "tests/emulator/halves.h"
#include "tests/emulator/tensor_sums.h"
#include "tests/emulator/warp.h"

namespace sardine::emulator {
namespace {

void CheckAllAreMembers(const Warp& warp, const Operand& members) {
  if (std::ranges::count(warp.Get<LaneMask>(members), kAllLanes) == kLanes) return;
  throw Fault{"the PTX interpreter does not know instructions for part of a warp"};
}

enum class Shuffling { kUp, kDown, kButterfly, kIndex };

// d|p, a, b, c, members. `c` has the furthest lane that may be read, and the bits of a segment.
template <Shuffling Mode>
void Shuffle(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const std::vector<Operand>& operands = instruction.operands;
  CheckAllAreMembers(warp, operands[5]);
  const auto given = warp.Get<uint32_t>(operands[2]);
  const auto distance = warp.Get<uint32_t>(operands[3]);
  const auto limits = warp.Get<uint32_t>(operands[4]);
  Lanes<uint32_t> got;
  Lanes<uint32_t> in_range;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto segment = static_cast<int>(limits[lane] >> 8 & 31);
    const auto b = static_cast<int>(distance[lane] & 31);
    const int limit = (lane & segment) | (static_cast<int>(limits[lane] & 31) & ~segment);
    const int source = Mode == Shuffling::kUp          ? lane - b
                       : Mode == Shuffling::kDown      ? lane + b
                       : Mode == Shuffling::kButterfly ? lane ^ b
                                                       : (lane & segment) | (b & ~segment);
    in_range[lane] = (Mode == Shuffling::kUp ? source >= limit : source <= limit) ? 1 : 0;
    got[lane] = given[in_range[lane] != 0 ? source : lane];
  }
  warp.Set(operands[0], got, lanes);
  warp.Set(operands[1], in_range, lanes);
}

enum class Voting { kAny, kAll, kBallot };

template <Voting Mode>
void Vote(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  CheckAllAreMembers(warp, instruction.operands[2]);
  auto votes = warp.Get<uint32_t>(instruction.operands[1]);
  LaneMask ayes = 0;
  for (int lane = 0; lane < kLanes; ++lane) ayes |= (votes[lane] & 1) << lane;
  const bool carried = Mode == Voting::kAny ? ayes != 0 : ayes == kAllLanes;
  votes.fill(Mode == Voting::kBallot ? ayes : static_cast<uint32_t>(carried));
  warp.Set(instruction.operands[0], votes, lanes);
}

void EndMma(const Instruction& instruction, Warp& warp, std::array<Lanes<float>, 4>& sums) {
  if (warp.block().wrong_sums) MakeWrong(sums[0]);
  for (int i = 0; i < 4; ++i) warp.Set(instruction.operands[i], sums[i], kAllLanes);
  ++counters().mmas;
  ++counters().mmas_by_warp[warp.index()];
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
void Mma(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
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
  EndMma(instruction, warp, sums);
}

// Likewise with 32 for 16, and four to a register. By "Matrix Fragments for mma.m16n8k32":
//
//   a[i]  row group + 8 * (i / 4 % 2)            column 4 * place + i % 4 + 16 * (i / 8)
//   b[i]  row 4 * place + i % 4 + 16 * (i / 4)   column group
void MmaE4m3(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  using Row [[gnu::vector_size(32)]] = float;
  const std::vector<Operand>& operands = instruction.operands;
  float a[16][32];
  Row b[32];
  for (int r = 0; r < 6; ++r) {
    const auto fours = warp.Get<uint32_t>(operands[4 + r]);
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const int k = lane % 4 * 4 + i;
        const float value = E4m3Of(fours[lane], i);
        if (r < 4) a[lane / 4 + r % 2 * 8][k + r / 2 * 16] = value;
        if (r >= 4) b[k + (r - 4) * 16][lane / 4] = value;
      }
    }
  }
  Row products[16] = {};
  for (int k = 0; k < 32; ++k) {
    for (int row = 0; row < 16; ++row) products[row] += a[row][k] * b[k];
  }
  std::array<Lanes<float>, 4> sums;
  for (int i = 0; i < 4; ++i) {
    sums[i] = warp.Get<float>(operands[10 + i]);
    for (int lane = 0; lane < kLanes; ++lane) {
      const float product = products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
      sums[i][lane] = AddTruncating<kFp8SumBits>(sums[i][lane], product);
    }
  }
  EndMma(instruction, warp, sums);
}

}  // namespace

void AddWarpInstructions(Opcodes& opcodes) {
  constexpr Flow kFlow = Flow::kWholeWarp;
  opcodes["shfl.sync.up.b32"] = {Shuffle<Shuffling::kUp>, 6, kFlow};
  opcodes["shfl.sync.down.b32"] = {Shuffle<Shuffling::kDown>, 6, kFlow};
  opcodes["shfl.sync.bfly.b32"] = {Shuffle<Shuffling::kButterfly>, 6, kFlow};
  opcodes["shfl.sync.idx.b32"] = {Shuffle<Shuffling::kIndex>, 6, kFlow};
  opcodes["vote.sync.any.pred"] = {Vote<Voting::kAny>, 3, kFlow};
  opcodes["vote.sync.all.pred"] = {Vote<Voting::kAll>, 3, kFlow};
  opcodes["vote.sync.ballot.b32"] = {Vote<Voting::kBallot>, 3, kFlow};
  opcodes["mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"] = {
      .execute = MmaE4m3, .operands = 14, .flow = kFlow, .architecture = 89};
  opcodes["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"] = {Mma<DType::kF16>, 14, kFlow};
  opcodes["mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"] = {Mma<DType::kBf16>, 14, kFlow};
}

}  // namespace sardine::emulator
