// Times what the CUDA backend launches, by CUDA events.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace sardine {

using GpuWork = std::function<absl::Status()>;
using Timings = std::map<std::string, double>;  // Seconds, by name.

// From the start of the first kernel to the end of the last: the median of five runs, after one
// that is not counted. The work must wait for its kernels.
absl::StatusOr<double> SecondsOnGpu(const GpuWork& work);

// The same by the host's clock, and so with all that the host does.
absl::StatusOr<double> SecondsOnHost(const GpuWork& work);

// One run, as plain launches with an event after each. A graph that the work would have launched is
// not used again. A profiler that waits to be started sees this run alone.
absl::StatusOr<Timings> SecondsByKernel(const GpuWork& work);

}  // namespace sardine
