#include "tests/emulator/shared_memory.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "tests/emulator/emulator.h"

namespace sardine::emulator {

void SharedMemory::Start(uint64_t base, size_t bytes) {
  base_ = base;
  bytes_ = bytes;
  data_.resize(std::max(data_.size(), bytes));
  words_.resize((data_.size() + 3) / 4);
  lists_.clear();
}

[[gnu::always_inline]] inline void SharedMemory::CheckWrite(Touch write, int agent,
                                                            bool needs_value) const {
  if (!ordering_.IsOfThisBlock(write)) {
    if (needs_value) Throw("shared memory is read before it is written");
  } else if (write.agent == kCopy) {
    Throw("shared memory is used before the wait for its copy");
  } else if (write.agent == kMbarrier) {
    Throw("an mbarrier is used as plain memory");
  } else if (!ordering_.Precedes(write, agent)) {
    Throw(ordering_.IsCopy(write.agent)
              ? "shared memory is used before the wait for its bulk copy's phase"
              : "a race: shared memory is used with no barrier after another thread's write");
  }
}

[[gnu::always_inline]] inline void SharedMemory::CheckReads(Touch reads, int agent,
                                                            bool needs_fence) const {
  while (!ordering_.PrecedesEverybody(reads)) {
    const Readers readers =
        reads.agent <= kFirstList ? lists_[kFirstList - reads.agent] : Readers{reads};
    if (!ordering_.Precedes(readers.last, agent)) {
      Throw(ordering_.IsWgmma(readers.last.agent)
                ? "a race: shared memory is written while a wgmma may still read it"
                : "a race: shared memory is written with no barrier after another thread's read");
    }
    if (needs_fence && !ordering_.IsFenced(readers.last, agent)) {
      Throw("no fence.proxy.async follows a plain read of this shared memory");
    }
    reads = readers.others;
  }
}

void SharedMemory::CheckFenced(Touch write, int agent) const {
  if (!ordering_.IsFenced(write, agent)) {
    Throw("no fence.proxy.async follows a plain write to this shared memory");
  }
}

[[gnu::always_inline]] inline SharedMemory::Touch SharedMemory::WithReader(Touch reads, int agent) {
  const Touch read = {ordering_.now(), agent};
  if (ordering_.PrecedesEverybody(reads) || reads.agent == agent) return read;
  if (!ordering_.has_clocks()) return {read.at, kSeveral};
  if (lists_.empty() || lists_.back() != Readers{read, reads}) lists_.push_back({read, reads});
  return {read.at, kFirstList + 1 - static_cast<int32_t>(lists_.size())};
}

std::byte* SharedMemory::Read(Access access, int agent, uint32_t used) {
  for (Word& word : WordsOf(access)) {
    if (std::exchange(used, used >> 4) % 16 == 0) continue;
    CheckWrite(word.write, agent, /*needs_value=*/true);
    word.read = WithReader(word.read, agent);
  }
  return &data_[access.offset];
}

std::byte* SharedMemory::Write(Access access, int thread) {
  for (Word& word : WordsOf(access)) {
    CheckWrite(word.write, thread, /*needs_value=*/false);
    CheckReads(word.read, thread);
    word = {{ordering_.now(), thread}};
  }
  return &data_[access.offset];
}

// It is held to what its whole warp has heard, since it hides its own thread's earlier accesses.
std::byte* SharedMemory::Atomic(Access access, int thread) {
  const int warp = ordering_.WarpAgent(thread / kLanes);
  for (Word& word : WordsOf(access)) {
    if (word.write.agent != kAtomic || !ordering_.IsOfThisBlock(word.write)) {
      CheckWrite(word.write, warp, /*needs_value=*/true);
    }
    CheckReads(word.read, warp);
    word = {{ordering_.now(), kAtomic}};
  }
  return &data_[access.offset];
}

void SharedMemory::KeepForMbarrier(Access access, int thread) {
  Write(access, thread);
  for (Word& word : WordsOf(access)) word.write.agent = kMbarrier;
}

// Most words of a tile have the same history as the one before, and so get the same answer.
template <typename Change>
void SharedMemory::ChangeChunks(std::span<const uint32_t> chunks, const Change& change) {
  Word before = {{UINT32_MAX}};
  Word after;
  for (const uint32_t offset : chunks) {
    for (Word& word : WordsOf({offset, 16})) {
      if (word != before) after = change(before = word);
      word = after;
    }
  }
}

std::byte* SharedMemory::WriteInBulk(std::span<const uint32_t> chunks, int thread, int copy_agent) {
  ChangeChunks(chunks, [&](const Word& word) {
    CheckWrite(word.write, thread, /*needs_value=*/false);
    CheckFenced(word.write, thread);
    CheckReads(word.read, thread, /*needs_fence=*/true);
    return Word{{ordering_.now(), copy_agent}};
  });
  return data_.data();
}

const std::byte* SharedMemory::ReadForWgmma(std::span<const uint32_t> chunks, int first_warp) {
  ChangeChunks(chunks, [&](const Word& word) {
    for (int warp = first_warp; warp < first_warp + kGroupWarps; ++warp) {
      CheckWrite(word.write, ordering_.WarpAgent(warp), /*needs_value=*/true);
      CheckFenced(word.write, ordering_.WarpAgent(warp));
    }
    return Word{word.write, WithReader(word.read, ordering_.WgmmaAgent(first_warp))};
  });
  return data_.data();
}

void SharedMemory::StartCopy(Access access, int thread) {
  Write(access, thread);
  for (Word& word : WordsOf(access)) word.write.agent = kCopy;
}

void SharedMemory::EndCopy(Access access, int thread, std::span<const std::byte> from) {
  for (Word& word : WordsOf(access)) word.write = {ordering_.now(), thread};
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
