// The instructions by which threads wait for each other.
#include "tests/emulator/barriers.h"

#include <algorithm>

#include "base/status.h"
#include "tests/emulator/memory_instructions.h"

namespace sardine::emulator {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;  // Of an mbarrier's arrivals, and of its bytes.

void DoNothing(const Instruction& /*instruction*/, Warp& /*warp*/, LaneMask /*lanes*/) {}

void SyncBlock(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  if (!IsDropped(instruction)) warp.Park(instruction);
}

void SyncWarp(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (Uniform<LaneMask>(warp, instruction.operands[0], lanes) != kAllLanes) {
    Throw("the PTX interpreter does not know instructions for part of a warp");
  }
  if (!IsDropped(instruction)) warp.block().ordering.SyncWarp(warp.index());
}

// The barrier's number, and its threads. A warp counts in full, whichever lanes have exited.
template <bool Waits>
void ComeToNamedBarrier(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (IsDropped(instruction)) return;
  Block& block = warp.block();
  const auto number = Uniform<uint32_t>(warp, instruction.operands[0], lanes);
  const auto threads = Uniform<uint32_t>(warp, instruction.operands[1], lanes);
  if (number == 0 || number >= block.named_barriers.size() || threads == 0 ||
      threads % kLanes != 0) {
    Throw("a named barrier needs a number from 1 to 15, and whole warps");
  }
  NamedBarrier& barrier = block.named_barriers[number];
  if (barrier.arrived == 0) barrier = {.threads = threads, .clock = block.ordering.NewClock()};
  const uint32_t own = 1U << warp.index();
  if (barrier.threads != threads) Throw("warps disagree on the threads of a barrier");
  if ((barrier.arrived & own) != 0) Throw("a warp comes twice to a barrier that has not opened");
  barrier.arrived |= own;
  block.ordering.Release(warp.index(), kAllLanes, barrier.clock);
  if (Waits) {
    barrier.waiting |= own;
    warp.Park(instruction);
  }
  if (std::popcount(barrier.arrived) * uint32_t{kLanes} < threads) return;
  barrier.arrived = 0;
  ForEachLane(barrier.waiting, [&](int index) {
    block.ordering.Acquire(index, kAllLanes, barrier.clock);
    block.warps[index]->LetGo();
  });
}

Mbarrier* FindMbarrier(Block& block, uint64_t address) {
  const auto found = std::ranges::find(block.mbarriers, address, &Mbarrier::address);
  return found == block.mbarriers.end() ? nullptr : &*found;
}

Mbarrier& MbarrierAt(Warp& warp, int lane, uint64_t address) {
  Mbarrier* barrier = FindMbarrier(warp.block(), address);
  if (barrier == nullptr ||
      !warp.block().ordering.Precedes(barrier->initialized, warp.ThreadOf(lane))) {
    Throw("an mbarrier is used with no barrier after its mbarrier.init");
  }
  return *barrier;
}

// Gives each mbarrier that the lanes name, with those that name it.
template <typename Visit>
void ForEachMbarrier(Warp& warp, const Operand& operand, LaneMask lanes, const Visit& visit) {
  const auto addresses = AlignedAddresses(warp, operand, 8, lanes);
  while (lanes != 0) {
    const int first = std::countr_zero(lanes);
    LaneMask same = 0;
    ForEachLane(lanes,
                [&](int lane) { same |= LaneMask{addresses[lane] == addresses[first]} << lane; });
    visit(MbarrierAt(warp, 31 - std::countl_zero(same), addresses[first]), same);
    lanes &= ~same;
  }
}

void ChangeCounts(Block& block, Mbarrier& barrier, int arrivals, int64_t bytes) {
  if (arrivals > 0 && !barrier.end_is_seen) {
    Throw("an mbarrier gets an arrival before any wait has seen its last phase end");
  }
  barrier.pending_arrivals -= arrivals;
  barrier.pending_bytes += bytes;
  if (barrier.pending_arrivals < 0) Throw("an mbarrier gets too many arrivals");
  if (std::abs(barrier.pending_bytes) > kMaxCount) Throw("an mbarrier counts too many bytes");
  if (barrier.pending_arrivals != 0 || barrier.pending_bytes != 0) return;
  barrier.current[barrier.copy_agent] = block.ordering.Tick();
  barrier.ended = barrier.current;
  barrier.parity ^= 1;
  barrier.end_is_seen = false;
  barrier.pending_arrivals = barrier.arrivals;
}

// [address], arrivals.
void InitMbarrier(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  Block& block = warp.block();
  const auto addresses = AlignedAddresses(warp, instruction.operands[0], 8, lanes);
  const auto arrivals = warp.Get<uint32_t>(instruction.operands[1]);
  ForEachLane(lanes, [&](int lane) {
    const auto count = static_cast<int>(block.mbarriers.size());
    if (count == Ordering::kMaxMbarriers) Throw("the PTX interpreter has too few mbarriers");
    if (arrivals[lane] < 1 || arrivals[lane] > kMaxCount)
      Throw("an mbarrier's count is out of range");
    block.shared.KeepForMbarrier(block.shared.Locate(addresses[lane], 8), warp.ThreadOf(lane));
    block.mbarriers.push_back({.address = addresses[lane],
                               .copy_agent = block.ordering.CopyAgent(count),
                               .initialized = {block.ordering.now(), warp.ThreadOf(lane)},
                               .arrivals = arrivals[lane],
                               .pending_arrivals = arrivals[lane],
                               .current = block.ordering.NewClock(),
                               .ended = block.ordering.NewClock()});
  });
}

// A result, which is not modelled, [address], and any bytes to expect.
void ArriveAtMbarrier(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  Block& block = warp.block();
  Lanes<uint32_t> bytes = {};
  if (instruction.operands.size() > 2) bytes = warp.Get<uint32_t>(instruction.operands[2]);
  ForEachMbarrier(warp, instruction.operands[1], lanes, [&](Mbarrier& barrier, LaneMask same) {
    block.ordering.Release(warp.index(), same, barrier.current);
    ForEachLane(same, [&](int lane) { ChangeCounts(block, barrier, 1, bytes[lane]); });
  });
}

// Result, [address], parity. The instruction may wait for as long as it likes, so it never fails.
bool PhaseHasEnded(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const auto addresses = AlignedAddresses(warp, instruction.operands[1], 1, lanes);
  const auto parities = warp.Get<uint32_t>(instruction.operands[2]);
  const Mbarrier* barrier = nullptr;
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    if (barrier == nullptr || barrier->address != addresses[lane]) {
      barrier = FindMbarrier(warp.block(), addresses[lane]);
    }
    if (barrier != nullptr && barrier->parity == parities[lane]) return false;
  }
  return true;
}

void WaitForPhase(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  Lanes<uint32_t> values = warp.Get<uint32_t>(instruction.operands[2]);
  ForEachLane(lanes, [&](int lane) {
    if (values[lane] > 1) Throw("a parity is neither 0 nor 1");
  });
  values.fill(1);
  warp.Set(instruction.operands[0], values, lanes);
  if (IsDropped(instruction)) return;
  ForEachMbarrier(warp, instruction.operands[1], lanes, [&](Mbarrier& barrier, LaneMask same) {
    barrier.end_is_seen = true;
    warp.block().ordering.Acquire(warp.index(), same, barrier.ended);
  });
}

void FenceProxy(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (!IsDropped(instruction)) warp.block().ordering.FenceProxy(warp.index(), lanes);
}

void WaitForEarlierKernels(const Instruction& /*instruction*/, Warp& warp, LaneMask lanes) {
  warp.early_lanes() &= ~lanes;
}

// How many more registers each thread asks for. At first it has all that the kernel's bounds allow.
int RegistersAskedFor(const Instruction& instruction, Warp& warp) {
  const Kernel& kernel = *warp.block().kernel;
  if (warp.register_count() == 0) {
    const int64_t threads = kernel.max_threads * std::max<int64_t>(kernel.min_blocks, 1);
    warp.register_count() = static_cast<int>(std::min<int64_t>(65536 / threads, 256) / 8 * 8);
  }
  return warp.Get<int32_t>(instruction.operands[0])[0] - warp.register_count();
}

bool HasSpareRegisters(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  return lanes == 0 || (lanes == kAllLanes &&
                        RegistersAskedFor(instruction, warp) <= warp.block().spare_registers);
}

template <bool Raises>
void SetRegisterCount(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  if (warp.block().kernel->min_blocks == 0) Throw("the kernel's bounds give no count of registers");
  const int more = RegistersAskedFor(instruction, warp);
  if (Raises ? more < 0 : more > 0) Throw("the count of registers moves the wrong way");
  warp.wgmmas().Pass(instruction);
  warp.register_count() += more;
  warp.block().spare_registers -= more;
}

}  // namespace

bool PassBlockBarrier(Block& block) {
  const Instruction* barrier = nullptr;
  for (const Warp* warp : block.warps) {
    if (warp->has_exited()) continue;
    const Instruction* own = warp->parked();
    if (own == nullptr || own->opcode.execute != SyncBlock) return false;
    if (barrier != nullptr && own != barrier) {
      throw Fault{Cat("not all threads come to the bar.sync at ", own->Site())};
    }
    barrier = own;
  }
  block.ordering.PassBarrier();
  for (Warp* warp : block.warps) warp->LetGo();
  return true;
}

Mbarrier& MbarrierForCopy(Warp& warp, int lane, uint64_t address) {
  Mbarrier& barrier = MbarrierAt(warp, lane, address);
  if (!warp.block().ordering.IsFenced(barrier.initialized, warp.ThreadOf(lane))) {
    Throw("no fence.proxy.async follows the mbarrier.init");
  }
  return barrier;
}

void CountCopiedBytes(Block& block, Mbarrier& barrier, int64_t bytes) {
  barrier.last_copy = {block.ordering.now(), barrier.copy_agent};
  ChangeCounts(block, barrier, 0, -bytes);
}

// The last warp to exit has let PassBlockBarrier tell every thread what any had heard.
void CheckCopiesWereAwaited(const Block& block) {
  for (const Mbarrier& barrier : block.mbarriers) {
    if (!block.ordering.Precedes(barrier.last_copy, 0)) {
      Throw("the block ends before the wait for a bulk copy");
    }
  }
}

void AddBarriers(Opcodes& opcodes) {
  const auto add = [&](const std::string& name, Opcode opcode, int architecture) {
    opcode.needs_clocks = true;
    opcode.architecture = architecture;
    opcodes[name] = opcode;
  };
  constexpr Space kShared = Space::kShared;
  opcodes["bar.sync"] = {SyncBlock, 1, Flow::kBarrier, kShared, "barrier"};
  add("bar.sync 2", {ComeToNamedBarrier<true>, 2, Flow::kBarrier, kShared, "barrier"}, 80);
  add("bar.arrive", {ComeToNamedBarrier<false>, 2, Flow::kBarrier}, 80);
  add("bar.warp.sync", {SyncWarp, 1, Flow::kBarrier, kShared, "warp barrier"}, 80);
  add("mbarrier.init.shared::cta.b64", {InitMbarrier, 2}, 90);
  add("mbarrier.arrive.shared::cta.b64", {ArriveAtMbarrier, 2}, 90);
  add("mbarrier.arrive.expect_tx.shared::cta.b64", {ArriveAtMbarrier, 3}, 90);
  add("mbarrier.try_wait.parity.shared::cta.b64",
      {WaitForPhase, 3, Flow::kWait, kShared, "wait", PhaseHasEnded}, 90);
  add("fence.proxy.async.shared::cta", {FenceProxy, 0, Flow::kNext, kShared, "fence"}, 90);
  add("setmaxnreg.dec.sync.aligned.u32", {SetRegisterCount<false>, 1, Flow::kWholeWarp}, 90);
  add("setmaxnreg.inc.sync.aligned.u32",
      {SetRegisterCount<true>, 1, Flow::kWait, kShared, nullptr, HasSpareRegisters}, 90);
  opcodes["griddepcontrol.wait"] = {WaitForEarlierKernels, 0};
  opcodes["griddepcontrol.launch_dependents"] = {DoNothing, 0};
}

}  // namespace sardine::emulator
