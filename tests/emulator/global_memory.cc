#include "tests/emulator/global_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/status.h"
#include "tests/emulator/emulator.h"

namespace sardine::emulator {
namespace {

constexpr size_t kPoisonBytes = 16 << 20;
constexpr size_t kAllocations = kDeviceBit >> kOffsetBits;
// Where an allocation starts, so that an address just before it still has its number. It is aligned
// to the 256 bytes that CUDA promises and no more.
constexpr int64_t kStart = (int64_t{1} << 32) + 256;

// What belongs to no allocation is number 0.
size_t NumberOf(uintptr_t address) {
  const size_t number = (address ^ kDeviceBit) >> kOffsetBits;
  return number < kAllocations ? number : 0;
}

int64_t OffsetOf(uintptr_t address) {
  return static_cast<int64_t>(address % (uintptr_t{1} << kOffsetBits)) - kStart;
}

}  // namespace

GlobalMemory& GlobalMemory::Get() {
  static auto* memory = new GlobalMemory();
  return *memory;
}

GlobalMemory::GlobalMemory() : poison_file_(memfd_create("poison", 0)), allocations_(kAllocations) {
  const std::string poison(kPoisonBytes, '\xFF');
  SARDINE_CHECK(write(poison_file_, poison.data(), poison.size()) == std::ssize(poison));
}

GlobalMemory::Allocation GlobalMemory::MapPoison(size_t bytes) const {
  constexpr int kPrivate = MAP_PRIVATE | MAP_NORESERVE;
  void* all = mmap(nullptr, bytes, PROT_NONE, kPrivate | MAP_ANONYMOUS, -1, 0);
  SARDINE_CHECK(all != MAP_FAILED);
  auto* data = static_cast<std::byte*>(all);
  for (size_t done = 0; done < bytes; done += kPoisonBytes) {
    SARDINE_CHECK(mmap(data + done, std::min(kPoisonBytes, bytes - done), PROT_READ | PROT_WRITE,
                       kPrivate | MAP_FIXED, poison_file_, 0) != MAP_FAILED);
  }
  return {data, bytes};
}

void* GlobalMemory::Allocate(size_t bytes) {
  if (static_cast<int64_t>(bytes) > settings().memory_bytes - used_) return nullptr;
  used_ += static_cast<int64_t>(bytes);
  return reinterpret_cast<void*>(AllocateForever(bytes));  // NOLINT(performance-no-int-to-ptr)
}

// Numbers are taken in turn, so that an address stays wrong for long after it is freed.
uintptr_t GlobalMemory::AllocateForever(size_t bytes) {
  do {
    last_ = last_ % (kAllocations - 1) + 1;
  } while (allocations_[last_].data != nullptr);
  allocations_[last_] = MapPoison(bytes);
  return kDeviceBit + (last_ << kOffsetBits) + kStart;
}

void* GlobalMemory::AllocatePinned(size_t bytes) {
  const Allocation allocation = MapPoison(bytes);
  pinned_[allocation.data] = allocation;
  return allocation.data;
}

bool GlobalMemory::Free(void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  Allocation& allocation = allocations_[NumberOf(address)];
  if (allocation.data == nullptr || OffsetOf(address) != 0) return false;
  munmap(allocation.data, allocation.bytes);
  used_ -= static_cast<int64_t>(std::exchange(allocation, {}).bytes);
  return true;
}

bool GlobalMemory::FreePinned(void* address) {
  const auto entry = pinned_.extract(address);
  return !entry.empty() && munmap(address, entry.mapped().bytes) == 0;
}

std::pair<uintptr_t, size_t> GlobalMemory::RangeOf(uintptr_t address) const {
  const size_t bytes = allocations_[NumberOf(address)].bytes;
  const auto offset = static_cast<size_t>(OffsetOf(address));
  if (offset >= bytes) return {};
  return {address - offset, bytes};
}

std::byte* GlobalMemory::Find(uintptr_t address, size_t bytes) const {
  const Allocation& allocation = allocations_[NumberOf(address)];
  if (allocation.data == nullptr) Throw("an address is not in the device's memory");
  const int64_t offset = OffsetOf(address);
  if (offset < 0 || offset + bytes > allocation.bytes) {
    ThrowOutOfBounds(offset, bytes, allocation.bytes, "");
  }
  return allocation.data + offset;
}

std::byte* GlobalMemory::FindPinned(const void* address, size_t bytes) const {
  if (const auto found = pinned_.lower_bound(address); found != pinned_.end()) {
    const Allocation& allocation = found->second;
    const size_t offset = static_cast<const std::byte*>(address) - allocation.data;
    if (offset + bytes <= allocation.bytes) return allocation.data + offset;
  }
  throw Fault{"an address is not in pinned host memory"};
}

}  // namespace sardine::emulator
