#include "tests/server/memory/failing_new.h"

#include <atomic>
#include <new>

#include "base/counted_heap.h"

namespace sardine {
namespace {

constexpr int64_t kNever = INT64_MAX;
constinit std::atomic<int64_t> allocations_left = kNever;

}  // namespace

void RefuseAllocationAfter(int64_t count) { allocations_left = count; }

bool StopRefusing() { return allocations_left.exchange(kNever) < 0; }

}  // namespace sardine

void* operator new(size_t size) {
  if (sardine::IsRefusable() && sardine::allocations_left-- == 0) throw std::bad_alloc();
  return sardine::AllocateCounted(size);
}
void operator delete(void* block) noexcept { sardine::FreeCounted(block); }
void operator delete(void* block, size_t /*size*/) noexcept { sardine::FreeCounted(block); }
