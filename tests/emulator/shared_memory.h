#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace sardine::emulator {

// A block's shared memory. It remembers who has touched each word since the last barrier, so a race
// is a Fault in whatever order the threads happen to run.
class SharedMemory {
 public:
  struct Access {
    uint32_t offset = 0;
    uint32_t bytes = 0;
  };

  // Its first byte has the address `base`, and nothing in it has been written.
  void Start(uint64_t base, size_t bytes);
  void PassBarrier() { ++now_; }
  int64_t barriers() const { return now_; }

  // Checks that the bytes are in shared memory.
  Access Locate(uint64_t address, uint32_t bytes) const;

  // `used` has a bit for each byte. The others may be in any state.
  std::byte* Read(Access access, int thread, uint32_t used = ~0U);
  std::byte* Write(Access access, int thread);
  std::byte* Atomic(Access access);

  // Nobody may touch the bytes from the start of a copy to its end. Zeros follow `from`.
  void StartCopy(Access access, int thread);
  void EndCopy(Access access, int thread, std::span<const std::byte> from);

  // The passes beyond one that these take, when lanes make them together.
  static int Conflicts(std::span<const Access> accesses);

 private:
  static constexpr int16_t kSeveral = -1;
  static constexpr int16_t kAtomic = -2;
  static constexpr int16_t kCopy = -3;

  struct Word {
    uint32_t written_at = 0;
    uint32_t read_at = 0;
    int16_t writer = 0;
    int16_t reader = 0;
  };

  std::span<Word> WordsOf(Access access) {
    return {&words_[access.offset / 4], (access.bytes + size_t{3}) / 4};
  }
  void CheckLastWrite(const Word& word, int thread, bool needs_value) const;

  uint64_t base_ = 0;
  size_t bytes_ = 0;
  std::vector<std::byte> data_;
  std::vector<Word> words_;
  uint32_t now_ = 0;  // Counts barriers, over all blocks.
  uint32_t started_at_ = 0;
};

}  // namespace sardine::emulator
