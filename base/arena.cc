#include "base/arena.h"

#include <sys/mman.h>

#include <algorithm>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) static_cast<void>(address)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) static_cast<void>(address)
#endif

#include "base/integers.h"
#include "base/status.h"

namespace sardine {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kMinMapping = size_t{256} << 20;
// The start of each mapping stays on small pages, so that a small user stays small and quick.
constexpr size_t kSmallPrefix = size_t{1} << 20;

}  // namespace

Arena::~Arena() {
  for (std::byte* gap : gaps_) ASAN_UNPOISON_MEMORY_REGION(gap, kCacheLine);
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

absl::StatusOr<void*> Arena::AllocateBytes(size_t size) {
  const size_t taken = RoundUp(size, kCacheLine) + kCacheLine;
  if (taken > unused_.size()) {
    const size_t length = std::max(taken, kMinMapping);
    void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
      return absl::ResourceExhaustedError(Cat("cannot reserve ", length >> 20, " MiB of memory"));
    }
    unused_ = mappings_.emplace_back(static_cast<std::byte*>(start), length);
    madvise(unused_.data() + kSmallPrefix, length - kSmallPrefix, MADV_HUGEPAGE);  // Only a hint.
  }
  std::byte* memory = unused_.data();
  unused_ = unused_.subspan(taken);
  gaps_.push_back(memory + size);
  ASAN_POISON_MEMORY_REGION(gaps_.back(), kCacheLine);
  return memory;
}

}  // namespace sardine
