#include "base/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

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
// How much of a freed block AddressSanitizer watches. All of a large one would fill its shadow.
constexpr size_t kWatchedBytes = size_t{64} << 10;

// A gap follows each block, for AddressSanitizer to watch.
size_t WithGap(size_t size) { return RoundUp(size, kCacheLine) + kCacheLine; }

}  // namespace

// No address is handed out twice, so a new block is always zero.
class Arena::Mapping {
 public:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  ~Mapping() {
    for (const auto poisoned : poisoned_) {
      ASAN_UNPOISON_MEMORY_REGION(poisoned.data(), poisoned.size());
    }
    munmap(bytes_.data(), bytes_.size());
  }

  bool Fits(size_t size) const { return WithGap(size) <= bytes_.size() - used_; }

  std::byte* Take(size_t size) {
    const size_t offset = std::exchange(used_, used_ + WithGap(size));
    sizes_[offset] = size;
    Poison(bytes_.subspan(offset + size, kCacheLine));
    return &bytes_[offset];
  }

  void Release(const std::byte* data) {
    const auto block = sizes_.find(data - bytes_.data());
    const auto [offset, size] = *block;
    const auto next = sizes_.erase(block);
    if (sizes_.empty()) return;  // The whole mapping is about to go.
    Poison(bytes_.subspan(offset, std::min(size, kWatchedBytes)));

    // The free run around the block, cut to the pages that the block lay on. The last block also
    // answers for the rest of its huge page.
    const size_t page = sysconf(_SC_PAGESIZE);
    size_t begin = offset / page * page;
    if (next != sizes_.begin()) {
      const auto [before, its_size] = *std::prev(next);
      begin = std::max(begin, RoundUp(before + its_size, page));
    }
    const size_t end = next == sizes_.end() ? bytes_.size()
                                            : std::min(RoundUp(offset + WithGap(size), page),
                                                       next->first / page * page);
    if (begin < end) madvise(&bytes_[begin], end - begin, MADV_DONTNEED);
  }

 private:
  void Poison(std::span<std::byte> bytes) {
    poisoned_.push_back(bytes);
    ASAN_POISON_MEMORY_REGION(bytes.data(), bytes.size());
  }

  const std::span<std::byte> bytes_;
  size_t used_ = 0;
  std::map<size_t, size_t> sizes_;  // Of the blocks in use, by offset.
  std::vector<std::span<std::byte>> poisoned_;
};

Arena::Lease::~Lease() {
  for (const Block& block : blocks_) block.mapping->Release(block.data);
}

absl::StatusOr<void*> Arena::Lease::AllocateBytes(size_t size) {
  std::shared_ptr<Mapping> mapping = arena_.last_.lock();
  if (mapping == nullptr || !mapping->Fits(size)) {
    const size_t length = std::max(WithGap(size), kMinMapping);
    void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
      return absl::ResourceExhaustedError(Cat("cannot reserve ", length >> 20, " MiB of memory"));
    }
    const std::span bytes(static_cast<std::byte*>(start), length);
    madvise(&bytes[kSmallPrefix], length - kSmallPrefix, MADV_HUGEPAGE);  // Only a hint.
    arena_.last_ = mapping = std::make_shared<Mapping>(bytes);
  }
  return blocks_.emplace_back(Block{mapping, mapping->Take(size)}).data;
}

}  // namespace sardine
