#pragma once

#include <new>
#include <type_traits>

#include "base/busy.h"

namespace sardine {

// Runs `work`, which returns a Status or a StatusOr, and turns a failed allocation into an error.
template <typename Work>
std::invoke_result_t<const Work&> CatchOutOfMemory(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Busy("the server is out of memory");
  }
}

}  // namespace sardine
