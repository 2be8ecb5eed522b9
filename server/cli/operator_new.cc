// The standard library's forms for arrays, and those that do not throw, call these. Over-aligned
// blocks, which only the kernels ask for, are not counted.
#include <new>

#include "base/counted_heap.h"

void* operator new(size_t size) { return sardine::AllocateCounted(size); }
void operator delete(void* block) noexcept { sardine::FreeCounted(block); }
void operator delete(void* block, size_t /*size*/) noexcept { sardine::FreeCounted(block); }
