#include "tests/emulator/shared_memory.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/status.h"
#include "tests/emulator/emulator.h"

namespace sardine::emulator {

void SharedMemory::Start(uint64_t base, size_t bytes) {
  base_ = base;
  bytes_ = bytes;
  data_.resize(std::max(data_.size(), bytes));
  words_.resize((data_.size() + 3) / 4);
  SARDINE_CHECK(now_ < INT32_MAX);
  started_at_ = ++now_;
}

SharedMemory::Access SharedMemory::Locate(uint64_t address, uint32_t bytes) const {
  const auto offset = static_cast<int64_t>(address - base_);
  if (offset < 0 || offset + bytes > bytes_) ThrowOutOfBounds(offset, bytes, bytes_, " shared");
  return {static_cast<uint32_t>(offset), bytes};
}

void SharedMemory::CheckLastWrite(const Word& word, int thread, bool needs_value) const {
  if (word.written_at < started_at_) {
    if (needs_value) Throw("shared memory is read before it is written");
  } else if (word.writer == kCopy) {
    Throw("shared memory is used before the wait for its copy");
  } else if (word.written_at == now_ && word.writer != thread) {
    Throw("a race: shared memory is used with no barrier after another thread's write");
  }
}

std::byte* SharedMemory::Read(Access access, int thread, uint32_t used) {
  for (Word& word : WordsOf(access)) {
    if (std::exchange(used, used >> 4) % 16 == 0) continue;
    CheckLastWrite(word, thread, /*needs_value=*/true);
    word.reader = word.read_at == now_ && word.reader != thread ? kSeveral : thread;
    word.read_at = now_;
  }
  return &data_[access.offset];
}

std::byte* SharedMemory::Write(Access access, int thread) {
  for (Word& word : WordsOf(access)) {
    CheckLastWrite(word, thread, /*needs_value=*/thread == kAtomic);
    if (word.read_at == now_ && word.reader != thread) {
      Throw("a race: shared memory is written with no barrier after another thread's read");
    }
    word.writer = thread;
    word.written_at = now_;
  }
  return &data_[access.offset];
}

std::byte* SharedMemory::Atomic(Access access) { return Write(access, kAtomic); }

void SharedMemory::StartCopy(Access access, int thread) {
  Write(access, thread);
  for (Word& word : WordsOf(access)) word.writer = kCopy;
}

void SharedMemory::EndCopy(Access access, int thread, std::span<const std::byte> from) {
  for (Word& word : WordsOf(access)) {
    word.writer = thread;
    word.written_at = now_;
  }
  std::byte* to = &data_[access.offset];
  std::fill(std::ranges::copy(from, to).out, to + access.bytes, std::byte{0});
}

// A pass serves one word from each of the 32 banks, to any number of lanes.
int SharedMemory::Conflicts(std::span<const Access> accesses) {
  std::array<std::set<uint32_t>, 32> banks;
  size_t passes = 1;
  for (const Access& access : accesses) {
    for (uint32_t word = access.offset / 4; word < (access.offset + access.bytes + 3) / 4; ++word) {
      banks[word % 32].insert(word);
      passes = std::max(passes, banks[word % 32].size());
    }
  }
  return static_cast<int>(passes) - 1;
}

}  // namespace sardine::emulator
