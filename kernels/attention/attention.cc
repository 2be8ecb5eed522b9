#include "sardine/attention.h"

#include "base/status.h"
#include "base/thread_pool.h"
#include "kernels/attention/dispatcher.h"

namespace sardine {

absl::StatusOr<std::unique_ptr<Attention>> Attention::Create(const AttentionOptions& options) {
  constexpr int kMaxThreads = 1024;
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return Invalid("threads must be from 0 to ", kMaxThreads, ", not ", options.threads);
  }
  if (options.cached_plans < 0) return Invalid("cached_plans is negative");
  return kernels::attention::MakeDispatcher(
      {.device = options.device,
       .threads = options.threads > 0 ? options.threads : AllowedCores(),
       .plans = std::make_shared<kernels::plan::PlanCache>(
           kernels::plan::PlanCacheLimits{.entries = options.cached_plans}),
       .open_gpu = kernels::gpu::OpenGpuAttention,
       .run_on_threads = options.run_on_threads});
}

}  // namespace sardine
