#pragma once

#include <bit>
#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include "tests/emulator/global_races.h"
#include "tests/emulator/kernel.h"
#include "tests/emulator/shared_memory.h"

namespace sardine::emulator {

// What the warps of the running block share.
struct Block {
  const Kernel* kernel = nullptr;
  std::span<const std::byte> parameters;
  int64_t index = 0;
  int lane_twist = 0;  // Lanes take turns at an atomic in the order of their numbers XOR this.
  SharedMemory shared;
  GlobalRaces races;
};

// Each lane has its own place in the code. Lanes at the same place run together, the earliest place
// first, which is how they meet again after a branch.
class Warp {
 public:
  // A cp.async that its lane has not yet waited for.
  struct Copy {
    SharedMemory::Access to;
    std::span<const std::byte> from;
    int64_t group = 0;
    int lane = 0;
  };

  void StartKernel(Block& block, int first_thread);
  void StartBlock();

  // Gives the barrier that it has come to, which the next call passes, or null if all lanes have
  // exited.
  const Instruction* Run();

  Block& block() { return *block_; }
  int ThreadOf(int lane) const { return first_thread_ + lane; }
  std::span<std::byte> LocalMemoryOf(int lane) {
    return std::span(local_).subspan(lane * local_.size() / kLanes, local_.size() / kLanes);
  }
  std::vector<Copy>& copies() { return copies_; }
  Lanes<int64_t>& copy_groups() { return copy_groups_; }

  // As in PTX, a register that is wider than T is cut when read, and extended when written.
  template <typename T>
  Lanes<T> Get(const Operand& operand) const;
  template <typename T>
  void Set(const Operand& operand, const Lanes<T>& values, LaneMask lanes);

 private:
  struct alignas(64) Row : Lanes<uint32_t> {};
  struct Path {
    int32_t place = 0;
    LaneMask lanes = 0;
  };

  bool MustWait(const Path& path) const;
  void Follow(Path path, int32_t until);
  void Join(const Path& path);
  LaneMask Guarded(const Instruction& instruction, LaneMask lanes) const;
  static void SetSome(Row& to, Lanes<uint32_t> values, LaneMask lanes);
  void SetRow(int32_t row, const Lanes<uint32_t>& values, LaneMask lanes);

  Block* block_ = nullptr;
  int first_thread_ = 0;
  std::vector<Row> rows_;
  std::vector<Path> paths_;  // By place.
  std::vector<std::byte> local_;
  std::vector<Copy> copies_;
  Lanes<int64_t> copy_groups_ = {};
};

// Lists a barrier or a wait if that is asked for, and says whether it is the one to be dropped.
bool IsDropped(const char* kind, const Instruction& instruction);

template <typename Visit>
void ForEachLane(LaneMask lanes, const Visit& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

template <typename T>
[[gnu::always_inline]] inline Lanes<T> Warp::Get(const Operand& operand) const {
  const Row* row = &rows_[operand.row];
  Lanes<T> values;
  for (int lane = 0; lane < kLanes; ++lane) {
    if constexpr (sizeof(T) == 8) {
      values[lane] = std::bit_cast<T>(uint64_t{row[1][lane]} << 32 | row[0][lane]);
    } else if constexpr (sizeof(T) == 4) {
      values[lane] = std::bit_cast<T>(row[0][lane]);
    } else {
      values[lane] = static_cast<T>(row[0][lane]);
    }
  }
  return values;
}

template <typename T>
[[gnu::always_inline]] inline void Warp::Set(const Operand& operand, const Lanes<T>& values,
                                             LaneMask lanes) {
  const auto bits_of = [](T value) -> uint64_t {
    if constexpr (std::is_floating_point_v<T>) {
      return std::bit_cast<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(value);
    } else {
      return value;
    }
  };
  Lanes<uint32_t> half;
  for (int lane = 0; lane < kLanes; ++lane) half[lane] = bits_of(values[lane]);
  SetRow(operand.row, half, lanes);
  if (!operand.wide) return;
  for (int lane = 0; lane < kLanes; ++lane) half[lane] = bits_of(values[lane]) >> 32;
  SetRow(operand.row + 1, half, lanes);
}

[[gnu::always_inline]] inline void Warp::SetRow(int32_t row, const Lanes<uint32_t>& values,
                                                LaneMask lanes) {
  Row& to = rows_[row];
  if (lanes == kAllLanes) {
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = values[lane];
  } else {
    SetSome(to, values, lanes);
  }
}

}  // namespace sardine::emulator
