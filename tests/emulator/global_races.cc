#include "tests/emulator/global_races.h"

#include "tests/emulator/emulator.h"

namespace sardine::emulator {
namespace {

constexpr int64_t kSeveralBlocks = INT64_MAX;
constexpr int32_t kSeveralThreads = -1;

}  // namespace

void GlobalRaces::Note(uintptr_t address, size_t bytes, Kind kind, Toucher who,
                       const Ordering& ordering) {
  const auto unordered = [&](const Toucher& earlier) {
    if (earlier.block < 0) return false;
    return earlier.block != who.block || !ordering.Precedes(earlier.touch, who.touch.agent);
  };
  for (size_t i = 0; i < bytes; i += 2) {
    Cell& cell = cells_[address + i];
    const bool both_atomic = cell.atomic && kind == Kind::kAtomic;
    if ((!both_atomic && unordered(cell.writer)) ||
        (kind != Kind::kRead && unordered(cell.reader))) {
      throw Fault{"a race: two threads use the same global memory with no barrier between them"};
    }
    Toucher& last = kind == Kind::kRead ? cell.reader : cell.writer;
    Toucher next = who;
    if (unordered(last)) {
      next.touch.agent = kSeveralThreads;
      if (last.block != who.block) next.block = kSeveralBlocks;
    }
    last = next;
    if (kind != Kind::kRead) cell.atomic = kind == Kind::kAtomic;
  }
}

}  // namespace sardine::emulator
