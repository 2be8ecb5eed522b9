#include "tests/emulator/global_races.h"

#include "tests/emulator/emulator.h"

namespace sardine::emulator {
namespace {

constexpr int kSeveral = INT32_MAX;

bool Unordered(const GlobalRaces::Toucher& earlier, const GlobalRaces::Toucher& now) {
  if (earlier.block < 0) return false;
  return earlier.block != now.block ||
         (earlier.barriers == now.barriers && earlier.thread != now.thread);
}

}  // namespace

void GlobalRaces::Note(uintptr_t address, size_t bytes, Kind kind, Toucher who) {
  for (size_t i = 0; i < bytes; i += 2) {
    Cell& cell = cells_[address + i];
    const bool both_atomic = cell.atomic && kind == Kind::kAtomic;
    if ((!both_atomic && Unordered(cell.writer, who)) ||
        (kind != Kind::kRead && Unordered(cell.reader, who))) {
      throw Fault{"a race: two threads use the same global memory with no barrier between them"};
    }
    Toucher& last = kind == Kind::kRead ? cell.reader : cell.writer;
    Toucher next = who;
    if (Unordered(last, who)) {
      next.thread = kSeveral;
      if (last.block != who.block) next.block = kSeveral;
    }
    last = next;
    if (kind != Kind::kRead) cell.atomic = kind == Kind::kAtomic;
  }
}

}  // namespace sardine::emulator
