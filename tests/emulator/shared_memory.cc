#include "tests/emulator/shared_memory.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "kernels/base/status.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/global_memory.h"

namespace sardine::emulator {

void SharedMemory::Start(size_t bytes) {
  bytes_ = bytes;
  data_.resize(std::max(data_.size(), bytes));
  words_.resize(data_.size() / 4);
  started_at_ = ++now_;
}

SharedMemory::Access SharedMemory::Locate(const void* address, size_t bytes) const {
  if (!IsShared(address)) throw Fault{"an address is not in shared memory"};
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - kDeviceBit;
  if (offset + bytes > bytes_) {
    throw Fault{Cat("out of bounds: ", bytes, " bytes at ", offset, " of ", bytes_, " shared")};
  }
  SARDINE_CHECK(offset % 4 == 0 && bytes % 4 == 0);
  return {static_cast<uint32_t>(offset), static_cast<uint32_t>(bytes)};
}

void SharedMemory::CheckLastWrite(const Word& word, int thread, bool needs_value) const {
  if (word.written_at < started_at_) {
    if (needs_value) throw Fault{"shared memory is read before it is written"};
  } else if (word.writer == kCopy) {
    throw Fault{"shared memory is used before the wait for its copy"};
  } else if (word.written_at == now_ && word.writer != thread) {
    throw Fault{"a race: shared memory is used with no barrier after another thread's write"};
  }
}

const std::byte* SharedMemory::Read(Access access, int thread) {
  for (Word& word : WordsOf(access)) {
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
      throw Fault{"a race: shared memory is written with no barrier after another thread's read"};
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

void SharedMemory::EndCopy(Access access, int thread, const std::byte* from) {
  for (Word& word : WordsOf(access)) {
    word.writer = thread;
    word.written_at = now_;
  }
  if (from == nullptr) {
    std::memset(&data_[access.offset], 0, access.bytes);
  } else {
    std::memcpy(&data_[access.offset], from, access.bytes);
  }
}

// A pass serves one word from each of the 32 banks, to any number of lanes.
int SharedMemory::Conflicts(std::span<const Access> accesses) {
  std::array<std::set<uint32_t>, 32> banks;
  size_t passes = 1;
  for (const Access& access : accesses) {
    for (uint32_t word = access.offset / 4; word < (access.offset + access.bytes) / 4; ++word) {
      banks[word % 32].insert(word);
      passes = std::max(passes, banks[word % 32].size());
    }
  }
  return static_cast<int>(passes) - 1;
}

}  // namespace sardine::emulator
