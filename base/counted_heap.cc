#include "base/counted_heap.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <new>
#include <thread>
#include <utility>

namespace sardine {
namespace {

constexpr int64_t kUnlimitedHeap = int64_t{1} << 60;
constexpr int64_t kLittleBytes = 256 << 10;
// A thread adds to the shared count once its own has moved so far, which keeps that out of loops.
constexpr int64_t kUnsharedBytes = 64 << 10;
constexpr int64_t kWorthTrimmingBytes = 64 << 20;
constexpr int kMallocTries = 1000;
constexpr std::chrono::milliseconds kBetweenMallocTries(5);

struct ProcessHeap {
  std::atomic<int64_t> bytes = 0;
  std::atomic<int64_t> peak = 0;  // Since the last trim.
  std::atomic<int64_t> limit = kUnlimitedHeap;
};

struct ThreadHeap {
  int64_t net = 0;     // What it has allocated, less what it has freed.
  int64_t shared = 0;  // The part of that which the process's count has.
  int64_t slack = 0;   // How far the two may differ.
  int64_t start = 0;   // `net` when its present work began.
  bool refusable = false;
};

constinit ProcessHeap process_heap;
constinit thread_local ThreadHeap thread_heap;

void ShareCount() {
  const int64_t change = thread_heap.net - std::exchange(thread_heap.shared, thread_heap.net);
  const int64_t bytes = process_heap.bytes += change;
  if (bytes > process_heap.peak) process_heap.peak = bytes;
}

// Leaves nothing of a thread's count behind when the thread ends.
struct ThreadLife {
  ThreadLife() { thread_heap.slack = kUnsharedBytes; }
  ~ThreadLife() {
    thread_heap.slack = 0;
    ShareCount();
  }
};

void CountBytes(int64_t bytes) {
  thread_heap.net += bytes;
  if (std::abs(thread_heap.net - thread_heap.shared) <= thread_heap.slack) return;
  thread_local const ThreadLife life;
  ShareCount();
}

void RefuseIfPastLimit(size_t size) {
  if (!thread_heap.refusable) return;
  const auto bytes = static_cast<int64_t>(std::min<size_t>(size, kUnlimitedHeap));
  const int64_t limit = process_heap.limit;
  const bool little = thread_heap.net - thread_heap.start + bytes <= kLittleBytes;
  if (HeapBytes() + bytes > limit + (little ? limit / 4 : 0) && IsRefusable()) {
    throw std::bad_alloc();
  }
}

int64_t CountIfRoom(int64_t bytes) {
  RefuseIfPastLimit(bytes);
  process_heap.bytes += bytes;
  return bytes;
}

}  // namespace

void* AllocateCounted(size_t size) {
  RefuseIfPastLimit(size);
  for (int tries = 1;; ++tries) {
    if (void* block = std::malloc(std::max<size_t>(size, 1))) {
      CountBytes(static_cast<int64_t>(malloc_usable_size(block)));
      return block;
    }
    if (IsRefusable() || tries == kMallocTries) throw std::bad_alloc();
    // Requests are failing meanwhile, and giving theirs back.
    std::this_thread::sleep_for(kBetweenMallocTries);
  }
}

void FreeCounted(void* block) noexcept {
  CountBytes(-static_cast<int64_t>(malloc_usable_size(block)));
  std::free(block);
}

int64_t HeapBytes() { return process_heap.bytes + thread_heap.net - thread_heap.shared; }

void LimitHeap(int64_t bytes) { process_heap.limit = std::min(bytes, kUnlimitedHeap); }

void TrimHeap() {
  const int64_t bytes = process_heap.bytes;
  if (process_heap.peak - bytes < kWorthTrimmingBytes) return;
  process_heap.peak = bytes;
  malloc_trim(0);
}

// A destructor that throws while the stack unwinds would end the process.
bool IsRefusable() { return thread_heap.refusable && std::uncaught_exceptions() == 0; }

MayRefuse::MayRefuse()
    : was_refusable_(std::exchange(thread_heap.refusable, true)),
      outer_start_(std::exchange(thread_heap.start, thread_heap.net)) {}

MayRefuse::~MayRefuse() {
  thread_heap.refusable = was_refusable_;
  thread_heap.start = outer_start_;
}

MustAllocate::MustAllocate() : was_refusable_(std::exchange(thread_heap.refusable, false)) {}

MustAllocate::~MustAllocate() { thread_heap.refusable = was_refusable_; }

Reservation::Reservation(int64_t bytes) : bytes_(CountIfRoom(bytes)) {}

Reservation::~Reservation() { process_heap.bytes -= bytes_; }

}  // namespace sardine
