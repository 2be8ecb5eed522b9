#pragma once

#include <new>
#include <type_traits>

#include "base/busy.h"
#include "base/counted_heap.h"

namespace sardine {

// Runs a request's `work`, which may be refused memory, and makes that an error. It returns a
// Status, a StatusOr, or nothing, which counts as OK.
template <typename Work, typename Returned = std::invoke_result_t<const Work&>>
std::conditional_t<std::is_void_v<Returned>, absl::Status, Returned> CatchOutOfMemory(
    const Work& work) {
  try {
    const MayRefuse may_refuse;
    if constexpr (std::is_void_v<Returned>) {
      work();
      return absl::OkStatus();
    } else {
      return work();
    }
  } catch (const std::bad_alloc&) {
    const MustAllocate must_allocate;
    return Busy("the server is out of memory");
  }
}

}  // namespace sardine
