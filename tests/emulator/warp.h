#pragma once

#include <bit>
#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include "tests/emulator/block.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel.h"
#include "tests/emulator/wgmma_registers.h"

namespace sardine::emulator {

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

  // Runs until all lanes wait or have exited, and says whether any got further.
  bool Run();
  bool has_exited() const { return living_ == 0; }
  // For a warp that has not exited, and cannot go on.
  const Instruction& WaitingAt() const;

  // After an instruction has parked it, the warp stands until another warp's lets it go.
  void Park(const Instruction& instruction) { parked_ = &instruction; }
  void LetGo() { parked_ = nullptr; }
  const Instruction* parked() const { return parked_; }

  int index() const { return first_thread_ / kLanes; }
  Block& block() { return *block_; }
  int ThreadOf(int lane) const { return first_thread_ + lane; }
  std::span<std::byte> LocalMemoryOf(int lane) {
    return std::span(local_).subspan(lane * local_.size() / kLanes, local_.size() / kLanes);
  }
  std::vector<Copy>& copies() { return copies_; }
  Lanes<int64_t>& copy_groups() { return copy_groups_; }
  WgmmaRegisters& wgmmas() { return wgmmas_; }
  int& register_count() { return register_count_; }  // For each thread, as setmaxnreg counts them.
  LaneMask& early_lanes() { return early_lanes_; }   // For which the kernel before may still run.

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

  bool MustWait(const Path& path);
  void Follow(Path path, int32_t until);
  void Join(const Path& path);
  LaneMask Guarded(const Instruction& instruction, LaneMask lanes) const;
  static void SetSome(Row& to, Lanes<uint32_t> values, LaneMask lanes);
  void SetRow(int32_t row, const Lanes<uint32_t>& values, LaneMask lanes);

  Block* block_ = nullptr;
  int first_thread_ = 0;
  std::vector<Row> rows_;
  std::vector<Path> paths_;  // By place.
  LaneMask living_ = 0;
  const Instruction* parked_ = nullptr;
  std::vector<std::byte> local_;
  std::vector<Copy> copies_;
  Lanes<int64_t> copy_groups_ = {};
  WgmmaRegisters wgmmas_;
  int register_count_ = 0;
  LaneMask early_lanes_ = 0;
};

// Lists a barrier, a wait or a fence if that is asked for, and says whether it is to be dropped.
bool IsDropped(const Instruction& instruction);

// The value of an operand that must be the same in all these lanes.
template <typename T>
T Uniform(const Warp& warp, const Operand& operand, LaneMask lanes) {
  const Lanes<T> values = warp.Get<T>(operand);
  const T first = values[std::countr_zero(lanes)];
  bool differ = false;
  for (int lane = 0; lane < kLanes; ++lane)
    differ |= (lanes >> lane & 1) != 0 && values[lane] != first;
  if (differ) Throw("the threads disagree on an operand");
  return first;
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
