#include "tests/emulator/wgmma_registers.h"

#include <algorithm>

#include "tests/emulator/emulator.h"

namespace sardine::emulator {
namespace {

bool IsWgmma(const Instruction& instruction) { return instruction.name.starts_with("wgmma.mma"); }

// nvcc gives one value several names, in loops and around an asm, and ptxas takes them for one
// register again. Where it cannot, it says that it has serialized the wgmmas.
bool IsRenaming(const Instruction& instruction) {
  return instruction.name.starts_with("mov.") && instruction.operands.size() == 2 &&
         !instruction.operands[1].wide;
}

}  // namespace

std::span<const Operand> SumsOf(const Instruction& wgmma) {
  return std::span(wgmma.operands).first(wgmma.results);
}

// With a descriptor for A, at most seven operands follow the sums.
std::span<const Operand> RegistersOfA(const Instruction& wgmma) {
  const auto rest = std::span(wgmma.operands).subspan(wgmma.results);
  return rest.first(rest.size() > 7 ? 4 : 0);
}

void WatchWgmmaRegisters(Kernel& kernel) {
  std::vector<bool> watched(kernel.rows);
  for (const Instruction& instruction : kernel.code) {
    if (!IsWgmma(instruction)) continue;
    for (const Operand& operand : SumsOf(instruction)) watched[operand.row] = true;
    for (const Operand& operand : RegistersOfA(instruction)) watched[operand.row] = true;
  }
  for (bool grown = true; std::exchange(grown, false);) {
    for (const Instruction& instruction : kernel.code) {
      if (!IsRenaming(instruction)) continue;
      const int32_t to = instruction.operands[0].row;
      const int32_t from = instruction.operands[1].row;
      if (watched[to] != watched[from]) watched[to] = watched[from] = grown = true;
    }
  }
  for (Instruction& instruction : kernel.code) {
    instruction.watched =
        !IsWgmma(instruction) &&
        std::ranges::any_of(instruction.operands,
                            [&](const Operand& one) -> bool { return watched[one.row]; });
  }
}

void WgmmaRegisters::Start(const Kernel& kernel) {
  if (kernel.architecture == 90) uses_.assign(kernel.rows, {});
  fences_ = done_ = 0;
  last_issued_ = -1;
  done_time_ = 0;
  trail_ = 0;
  committed_.clear();
}

void WgmmaRegisters::NoteUse(const Instruction& instruction) {
  const std::vector<Operand>& operands = instruction.operands;
  if (IsRenaming(instruction)) {
    Use& to = uses_[operands[0].row];
    const Use& from = uses_[operands[1].row];
    if (IsBusy(from) || !IsBusy(to)) {
      to = from;
      return;
    }
  }
  for (int i = 0; i < std::ssize(operands); ++i) {
    Use& use = uses_[operands[i].row];
    const bool written = i < instruction.results;
    if (!written && use.sums == 0) continue;
    if (IsBusy(use)) Throw("a wgmma's register is used before the wait for it");
    use.fences = fences_;
    if (written) use.sums = 0;
  }
}

void WgmmaRegisters::Issue(std::span<const Operand> sums, std::span<const Operand> a) {
  last_issued_ = done_ + static_cast<int32_t>(committed_.size());
  const auto take = [&](const Operand& operand, int32_t count) {
    Use& use = uses_[operand.row];
    if (use.fences == fences_) Throw("no wgmma.fence follows the last use of a register");
    if (IsBusy(use) && use.sums != count)
      Throw("a wgmma's register is used before the wait for it");
    if (use.issued == fences_ && use.sums != count) {
      Throw("no wgmma.fence follows a register's use in another shape");
    }
    use.issued = fences_;
    use.group = last_issued_;
    use.sums = count;
  };
  for (const Operand& operand : a) take(operand, 0);
  for (const Operand& operand : sums) take(operand, static_cast<int32_t>(sums.size()));
}

void WgmmaRegisters::Commit(uint32_t time) { committed_.push_back(time); }

uint32_t WgmmaRegisters::Wait(size_t pending) {
  for (; committed_.size() > pending; committed_.pop_front(), ++done_)
    done_time_ = committed_.front();
  return done_time_;
}

void WgmmaRegisters::CheckIdle() const {
  if (last_issued_ >= done_) Throw("a warp ends before the wait for its wgmma");
}

}  // namespace sardine::emulator
