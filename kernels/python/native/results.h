// From the library's results to Python's objects.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "sardine/attention.h"

namespace sardine::kernels::python {

namespace nb = nanobind;

// Raises ValueError, NotImplementedError, MemoryError or RuntimeError.
void Raise(const absl::Status& status);

template <typename T>
T ValueOf(absl::StatusOr<T> result) {
  Raise(result.status());
  return *std::move(result);
}

template <typename Work>
auto WithoutGil(Work work) {
  const nb::gil_scoped_release release;
  return work();
}

// A NumPy array that owns the tensor's bytes, the name of their type, and the shape.
nb::tuple ToPython(HostTensor tensor);
// These give the fields in their order.
nb::tuple ToPython(const TileLists& lists);
nb::tuple ToPython(const Explanation& explanation);
nb::tuple ToPython(const PlanCacheStats& stats);

}  // namespace sardine::kernels::python
