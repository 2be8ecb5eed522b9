#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "tests/emulator/kernel.h"

namespace sardine::emulator {

// Holds one warp to the rules for the registers of its wgmmas. The sums are written at once, so
// this is all that keeps them from being used early. Each call may throw a Fault.
class WgmmaRegisters {
 public:
  void Start(const Kernel& kernel);

  // For any other instruction that is `watched`, before it runs.
  void NoteUse(const Instruction& instruction);

  void Fence() { ++fences_; }
  void Issue(std::span<const Operand> sums, std::span<const Operand> a);
  void Commit(uint32_t time);
  // Gives the time at which the last group that is now done was committed, or 0.
  uint32_t Wait(size_t pending);
  void CheckIdle() const;

  // For an instruction that all warps of a warpgroup must execute. The trail is a hash of them all.
  void Pass(const Instruction& instruction) {
    trail_ = trail_ * 1000003 + reinterpret_cast<uintptr_t>(&instruction);
  }
  uint64_t trail() const { return trail_; }

 private:
  struct Use {
    int32_t group = -1;  // Of the last wgmma that used it.
    int32_t sums = 0;    // How many that had, if this is one of them.
    int32_t fences = 0;  // When something else last touched it.
    int32_t issued = 0;  // And when that wgmma did.
  };

  bool IsBusy(const Use& use) const { return use.group >= done_; }

  std::vector<Use> uses_;  // By row.
  int32_t fences_ = 0;
  int32_t done_ = 0;
  uint64_t trail_ = 0;
  int32_t last_issued_ = -1;
  uint32_t done_time_ = 0;
  std::deque<uint32_t> committed_;  // The times of the groups from `done_` on.
};

// Marks the instructions that touch a register of a wgmma, or a copy of one.
void WatchWgmmaRegisters(Kernel& kernel);

// The operands that are a wgmma's sums, and those that are its A if that is in registers.
std::span<const Operand> SumsOf(const Instruction& wgmma);
std::span<const Operand> RegistersOfA(const Instruction& wgmma);

}  // namespace sardine::emulator
