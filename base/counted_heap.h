// Counts what the process has allocated, so that a request is refused memory while the system still
// has some. To wait for malloc to fail would be too late: under a cgroup it never does, and gRPC
// aborts when it does.
//
// Only a request's own work can be refused, by std::bad_alloc. All else, such as the engine's
// bookkeeping, lives in the room between the limit here and the system's. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sardine {

// The program's operator new and operator delete. What is not refusable waits a while for memory
// that the system lacks, and only then throws.
void* AllocateCounted(size_t size);
void FreeCounted(void* block) noexcept;

// It lags by some kilobytes for each other thread.
int64_t HeapBytes();
// Refuses work that would take HeapBytes past this. Work that needs little may go a quarter
// further, so that large requests cannot keep out small ones. There is no limit at first.
void LimitHeap(int64_t bytes);
// Gives freed memory back to the system if there is much, since other threads cannot reuse it.
// That may take some milliseconds.
void TrimHeap();

// Whether this thread's next allocation may be refused.
bool IsRefusable();

// While it lives, this thread does a request's work. See CatchOutOfMemory.
class MayRefuse {
 public:
  MayRefuse();
  MayRefuse(const MayRefuse&) = delete;
  ~MayRefuse();

 private:
  const bool was_refusable_;
  const int64_t outer_start_;
};

// Suspends that, for shared state that must not be left half changed, and for gRPC's own code.
class MustAllocate {
 public:
  MustAllocate();
  MustAllocate(const MustAllocate&) = delete;
  ~MustAllocate();

 private:
  const bool was_refusable_;
};

// For a request's work in code that an exception would break, as it does Abseil's hash tables and
// Protobuf's parser. It is refused here, for about the bytes that it will need, or not at all.
class Reservation {
 public:
  explicit Reservation(int64_t bytes);
  Reservation(const Reservation&) = delete;
  ~Reservation();

 private:
  const int64_t bytes_;
  const MustAllocate must_allocate_;
};

}  // namespace sardine
