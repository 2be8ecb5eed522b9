// Which kernels can do a job, and why the others cannot.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "kernels/plan/job.h"

namespace sardine::kernels::attention {

struct Candidate {
  const char* name;
  Device device;
  std::optional<plan::Variant> variant;  // None for the reference.
};

// In order of preference.
inline constexpr std::array<Candidate, 5> kCandidates = {{
    {"cuda-plain", Device::kCuda, plan::Variant::kPlain},
    {"cuda-general", Device::kCuda, plan::Variant::kGeneral},
    {"cpu-plain", Device::kCpu, plan::Variant::kPlain},
    {"cpu-general", Device::kCpu, plan::Variant::kGeneral},
    {"reference", Device::kCpu, std::nullopt},
}};

// What a choice depends on besides the problem.
struct CallConditions {
  int gpu = 0;         // 10 * major + minor, or 0 if there is none that we can use.
  std::string no_gpu;  // Why not.
  std::string no_cpu;  // Why the CPU may not be used, if that is so.
  bool results_on_gpu = false;
};

// One for each of kCandidates. It fails only if the inputs name a kernel that does not exist.
absl::StatusOr<std::vector<KernelVerdict>> Judge(const plan::Problem& problem,
                                                 const CallConditions& conditions);

// The error for when all have refused. It leaves out those that the inputs ruled out themselves.
absl::Status NoKernelError(const AttentionInputs& inputs,
                           const std::vector<KernelVerdict>& verdicts);

}  // namespace sardine::kernels::attention
