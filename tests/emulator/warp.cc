#include "tests/emulator/warp.h"

#include <algorithm>

#include "base/status.h"
#include "tests/emulator/emulator.h"

namespace sardine::emulator {

bool IsDropped(const Instruction& instruction) {
  const char* kind = instruction.opcode.synchronization;
  if (kind == nullptr) return false;
  if (!settings().list_synchronizations && settings().dropped.empty()) return false;
  const std::string name = Cat(kind, " at ", instruction.Site());
  counters().synchronizations.insert(name);
  return name == settings().dropped;
}

void Warp::StartKernel(Block& block, int first_thread) {
  block_ = &block;
  first_thread_ = first_thread;
  rows_.resize(std::max<size_t>(rows_.size(), block.kernel->rows));
  for (const auto& [operand, value] : block.kernel->constants) {
    rows_[operand.row].fill(static_cast<uint32_t>(value));
    rows_[operand.row + 1].fill(value >> 32);
  }
}

void Warp::StartBlock() {
  paths_ = {{0, kAllLanes}};
  living_ = kAllLanes;
  parked_ = nullptr;
  local_.assign(kLanes * block_->kernel->local_bytes, std::byte{0xFF});
  copies_.clear();
  wgmmas_.Start(*block_->kernel);
  register_count_ = 0;
  early_lanes_ = block_->dependent ? kAllLanes : 0;
}

bool Warp::Run() {
  bool moved = false;
  for (auto path = paths_.begin(); parked_ == nullptr && path != paths_.end();) {
    if (MustWait(*path)) {
      ++path;
      continue;
    }
    const Path taken = *path;
    path = paths_.erase(path);
    Follow(taken, path == paths_.end() ? INT32_MAX : path->place);
    path = paths_.begin();
    moved = true;
  }
  if (parked_ != nullptr || has_exited() || WaitingAt().opcode.flow == Flow::kWait) return moved;
  throw Fault{Cat("not all threads come to the ", WaitingAt().name, " at ", WaitingAt().Site())};
}

const Instruction& Warp::WaitingAt() const {
  if (parked_ != nullptr) return *parked_;
  const std::vector<Instruction>& code = block_->kernel->code;
  for (const Path& path : paths_) {
    if (code[path.place].opcode.flow == Flow::kWait) return code[path.place];
  }
  return code[paths_.front().place];
}

[[gnu::always_inline]] inline bool Warp::MustWait(const Path& path) {
  const Instruction& instruction = block_->kernel->code[path.place];
  const Opcode& opcode = instruction.opcode;
  if (opcode.flow == Flow::kWholeWarp) return path.lanes != kAllLanes;
  if (opcode.flow == Flow::kBarrier) return path.lanes != living_ && !IsDropped(instruction);
  return opcode.flow == Flow::kWait && !IsDropped(instruction) &&
         !opcode.ready(instruction, *this, Guarded(instruction, path.lanes));
}

// Runs up to the next branch, the next wait, or the place where other lanes stand.
void Warp::Follow(Path path, int32_t until) {
  for (; path.place < until && parked_ == nullptr && !MustWait(path); ++path.place) {
    const Instruction& instruction = block_->kernel->code[path.place];
    const Opcode& opcode = instruction.opcode;
    const LaneMask lanes = Guarded(instruction, path.lanes);
    if (lanes == 0) continue;
    if (opcode.flow == Flow::kBranch || opcode.flow == Flow::kExit) {
      if (opcode.flow == Flow::kBranch) Join({instruction.target, lanes});
      if (opcode.flow == Flow::kExit) living_ &= ~lanes;
      return Join({path.place + 1, path.lanes & ~lanes});
    }
    try {
      if (opcode.flow == Flow::kWholeWarp && lanes != kAllLanes) {
        throw Fault{"not all threads take part"};
      }
      if (instruction.watched) wgmmas_.NoteUse(instruction);
      opcode.execute(instruction, *this, lanes);
    } catch (const Fault& fault) {
      throw Fault{Cat(fault.message, ", by ", instruction.name, " at ", instruction.Site())};
    }
  }
  Join(path);
}

void Warp::Join(const Path& path) {
  if (path.lanes == 0) return;
  const auto next = std::ranges::lower_bound(paths_, path.place, {}, &Path::place);
  if (next != paths_.end() && next->place == path.place) {
    next->lanes |= path.lanes;
  } else {
    paths_.insert(next, path);
  }
}

void Warp::SetSome(Row& to, Lanes<uint32_t> values, LaneMask lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t taken = -(lanes >> lane & 1);
    to[lane] = (values[lane] & taken) | (to[lane] & ~taken);
  }
}

LaneMask Warp::Guarded(const Instruction& instruction, LaneMask lanes) const {
  if (instruction.guard.row < 0) return lanes;
  const Lanes<uint32_t>& guard = rows_[instruction.guard.row];
  LaneMask holds = 0;
  for (int lane = 0; lane < kLanes; ++lane) holds |= (guard[lane] & 1) << lane;
  return lanes & (instruction.negated ? ~holds : holds);
}

}  // namespace sardine::emulator
