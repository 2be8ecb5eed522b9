#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/emulator/emulator.h"
#include "tests/emulator/ordering.h"

namespace sardine::emulator {

// A block's shared memory. It remembers who last wrote each word and who has read it since, so a
// race is a Fault in whatever order the threads happen to run.
class SharedMemory {
 public:
  struct Access {
    uint32_t offset = 0;
    uint32_t bytes = 0;
  };

  explicit SharedMemory(const Ordering& ordering) : ordering_(ordering) {}

  // Its first byte has the address `base`, and nothing in it has been written.
  void Start(uint64_t base, size_t bytes);

  // Checks that the bytes are in shared memory.
  Access Locate(uint64_t address, uint32_t bytes) const {
    const auto offset = static_cast<int64_t>(address - base_);
    if (offset < 0 || offset + bytes > static_cast<int64_t>(bytes_))
      ThrowOutOfBounds(offset, bytes, bytes_, " shared");
    return {static_cast<uint32_t>(offset), bytes};
  }

  // `used` has a bit for each byte. The others may be in any state.
  std::byte* Read(Access access, int agent, uint32_t used = ~0U);
  std::byte* Write(Access access, int thread);
  std::byte* Atomic(Access access, int thread);

  // Nobody may touch the bytes from the start of a copy to its end. Zeros follow `from`.
  void StartCopy(Access access, int thread);
  void EndCopy(Access access, int thread, std::span<const std::byte> from);

  // From now on only the instructions of mbarriers may touch it.
  void KeepForMbarrier(Access access, int thread);

  // These two go by the async proxy, and take the offsets of chunks of 16 bytes. They give the
  // first byte of shared memory.
  std::byte* WriteInBulk(std::span<const uint32_t> chunks, int thread, int copy_agent);
  const std::byte* ReadForWgmma(std::span<const uint32_t> chunks, int first_warp);

  // The passes beyond one that these take, when lanes make them together.
  static int Conflicts(std::span<const Access> accesses);

 private:
  using Touch = Ordering::Touch;

  // In place of an agent.
  static constexpr int32_t kSeveral = -1;
  static constexpr int32_t kAtomic = -2;
  static constexpr int32_t kCopy = -3;
  static constexpr int32_t kMbarrier = -4;
  static constexpr int32_t kFirstList = -5;  // It and those below count through `lists_`.

  struct Word {
    Touch write;
    Touch read;

    bool operator==(const Word&) const = default;
  };

  struct Readers {
    Touch last;
    Touch others;

    bool operator==(const Readers&) const = default;
  };

  std::span<Word> WordsOf(Access access) {
    return {&words_[access.offset / 4], (access.bytes + size_t{3}) / 4};
  }
  void CheckWrite(Touch write, int agent, bool needs_value) const;
  void CheckReads(Touch reads, int agent, bool needs_fence = false) const;
  void CheckFenced(Touch write, int agent) const;
  Touch WithReader(Touch reads, int agent);
  template <typename Change>
  void ChangeChunks(std::span<const uint32_t> chunks, const Change& change);

  const Ordering& ordering_;
  uint64_t base_ = 0;
  size_t bytes_ = 0;
  std::vector<std::byte> data_;
  std::vector<Word> words_;
  std::vector<Readers> lists_;
};

}  // namespace sardine::emulator
