#include "engine/memory_plan.h"

#include <algorithm>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/batch.h"

namespace sardine::engine {
namespace {

constexpr int64_t kUsualKvBytes = int64_t{2} << 30;
constexpr int64_t kMaxPages = (int64_t{1} << 30) / kernels::kPageTokens;
// A window is given room for a chunk of this many tokens. It is not max-batch-tokens, since that
// setting must not move the context. A larger chunk is cut to the room that there is.
constexpr int32_t kPlannedChunk = 512;

absl::StatusOr<MemoryPlan> PlanWithoutCache(const MemoryNeeds& needs, int64_t context) {
  const int64_t bytes = needs.weight_bytes + needs.adapter_bytes + needs.activation_bytes;
  if (bytes > needs.available_bytes) {
    return Exhausted("not enough ", needs.on_gpu ? "GPU " : "", "memory: the model needs ",
                     MiB(bytes), ", and ", MiB(std::max<int64_t>(0, needs.available_bytes)),
                     " are available; see max-batch-tokens and max-model-len");
  }
  return MemoryPlan{.weight_bytes = needs.weight_bytes,
                    .activation_bytes = needs.activation_bytes,
                    .context = static_cast<int32_t>(context),
                    .adapter_bytes = needs.adapter_bytes};
}

// The pool that one sequence needs, besides its states.
int64_t PagesFor(const MemoryNeeds& needs, int64_t tokens) {
  const cache::CacheLayout& layout = needs.layout;
  const int64_t states = int64_t{cache::kStatesOfSequence} * layout.state_blocks;
  const int32_t chunk = std::max(kPlannedChunk, needs.whole_chunk);
  return CeilDiv(layout.BlocksFor(tokens, chunk) - states, layout.BlocksPerPage());
}

int64_t PagesOfState(const MemoryNeeds& needs) {
  return CeilDiv(needs.layout.state_blocks, needs.layout.BlocksPerPage());
}

// What it needs however short its sequences are.
int64_t FixedBytes(const MemoryNeeds& needs) {
  return needs.weight_bytes + needs.adapter_bytes + needs.activation_bytes +
         cache::kStatesOfSequence * PagesOfState(needs) * needs.page_bytes;
}

// `spare_pages` is what is left for those beyond the first sequence's.
int64_t StatesWithin(const MemoryNeeds& needs, int64_t spare_pages) {
  if (needs.layout.state_blocks == 0) return 0;
  const int64_t more = std::clamp<int64_t>(spare_pages, 0, kMaxPages) / PagesOfState(needs);
  return std::min(cache::kStatesOfSequence + more,
                  int64_t{cache::kStatesOfSequence} * needs.max_sequences);
}

// The longest sequence, up to `most` tokens, that fits a pool.
int64_t TokensWithin(const MemoryNeeds& needs, int64_t pages, int64_t most) {
  int64_t least = 0;
  while (least < most) {
    const int64_t middle = most - (most - least) / 2;
    if (PagesFor(needs, middle) <= pages) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

int64_t LeastBytes(const MemoryNeeds& needs) {
  const int64_t pages = needs.kv_tokens ? CeilDiv(*needs.kv_tokens, kernels::kPageTokens)
                                        : PagesFor(needs, needs.context.value_or(1));
  return FixedBytes(needs) + pages * needs.page_bytes;
}

}  // namespace

std::string MiB(int64_t bytes) { return Cat(CeilDiv(bytes, 1 << 20), " MiB"); }

std::string MemoryPlan::ToString() const {
  const std::string cache =
      kv_pages == 0 ? "no KV cache"
                    : Cat("KV cache up to ", MiB(kv_bytes), " (",
                          int64_t{kv_pages - state_pages} * kernels::kPageTokens, " tokens",
                          states > 0 ? Cat(" and ", states, " recurrent states") : "", ")");
  return Cat("weights ", MiB(weight_bytes),
             adapter_bytes > 0 ? Cat(", adapters ", MiB(adapter_bytes)) : "", ", activations ",
             MiB(activation_bytes), ", ", cache, ", context ", context, " tokens");
}

absl::StatusOr<MemoryPlan> PlanMemory(const MemoryNeeds& needs) {
  const int64_t context = needs.context.value_or(needs.model_context);
  if (context > needs.model_context) {
    return Invalid("max-model-len is ", context, ", and the model's own limit is ",
                   needs.model_context);
  }
  if (needs.page_bytes == 0) return PlanWithoutCache(needs, context);
  const int64_t fixed = FixedBytes(needs);
  const int64_t room = needs.available_bytes - fixed;
  const int64_t context_pages = PagesFor(needs, context);
  int64_t pages = 0;
  if (needs.kv_tokens) {
    pages = CeilDiv<int64_t>(*needs.kv_tokens, kernels::kPageTokens);
  } else {
    const int64_t usual = std::max(kUsualKvBytes, context_pages * needs.page_bytes);
    const int64_t bytes = needs.on_gpu ? room : std::min(usual, room / 5 * 4);
    const int64_t fillable = CeilDiv(context, kernels::kPageTokens) * needs.max_sequences;
    pages = std::min({bytes / needs.page_bytes, fillable, kMaxPages});
    pages = std::max(pages, needs.context ? context_pages : 1);
  }
  if (pages > room / needs.page_bytes) {
    return absl::ResourceExhaustedError(
        Cat("not enough ", needs.on_gpu ? "GPU " : "", "memory: the model needs ", MiB(fixed),
            " and a KV cache of ", pages * kernels::kPageTokens, " tokens ",
            MiB(pages * needs.page_bytes), ", and ",
            MiB(std::max<int64_t>(0, needs.available_bytes)), " are available; see ",
            needs.on_gpu ? "device, gpu-memory-share, " : "", "kv-cache-tokens and max-model-len"));
  }
  if (needs.context && context_pages > pages) {
    const int64_t needed = context_pages * kernels::kPageTokens;
    return Invalid("max-model-len is ", context,
                   needed < context ? Cat(", which needs a KV cache of ", needed, " tokens") : "",
                   ", more than kv-cache-tokens, which is ", pages * kernels::kPageTokens);
  }
  const int64_t states =
      StatesWithin(needs, (needs.on_gpu ? room : room / 5 * 4) / needs.page_bytes - pages);
  const int64_t state_pages = states * PagesOfState(needs);
  return MemoryPlan{.weight_bytes = needs.weight_bytes,
                    .activation_bytes = needs.activation_bytes,
                    .kv_bytes = (pages + state_pages) * needs.page_bytes,
                    .kv_pages = static_cast<int32_t>(pages + state_pages),
                    .states = static_cast<int32_t>(states),
                    .state_pages = static_cast<int32_t>(state_pages),
                    .context = static_cast<int32_t>(TokensWithin(needs, pages, context)),
                    .adapter_bytes = needs.adapter_bytes};
}

absl::StatusOr<MemoryPlan> PlanMemory(const MemoryNeeds& needs, const group::Peers& peers) {
  absl::StatusOr<MemoryPlan> plan = PlanMemory(needs);
  RETURN_IF_ERROR(peers.AllSucceed(plan.status()));
  // A stage that keeps nothing can do with any number.
  const auto least = [&](int32_t own) -> absl::StatusOr<int32_t> {
    ASSIGN_OR_RETURN(const std::vector<int32_t> all,
                     peers.Exchange(needs.page_bytes > 0 ? own : INT32_MAX));
    return std::ranges::min(all) == INT32_MAX ? own : std::ranges::min(all);
  };
  ASSIGN_OR_RETURN(const int32_t pages, least(plan->kv_pages - plan->state_pages));
  ASSIGN_OR_RETURN(plan->states, least(plan->states));
  ASSIGN_OR_RETURN(plan->state_pages, least(plan->state_pages));
  ASSIGN_OR_RETURN(plan->context, least(plan->context));
  plan->kv_pages = pages + plan->state_pages;
  plan->kv_bytes = plan->kv_pages * needs.page_bytes;
  return plan;
}

absl::Status CheckFitTogether(std::span<const MemoryNeeds> models,
                              std::span<const std::string> names, int64_t available_bytes) {
  int64_t bytes = 0;
  std::string each;
  for (size_t i = 0; i < models.size(); ++i) {
    bytes += LeastBytes(models[i]);
    each += Cat(Quote(names[i]), " needs ", MiB(LeastBytes(models[i])), ", ");
  }
  if (bytes <= available_bytes) return absl::OkStatus();
  return Exhausted("not enough ", models[0].on_gpu ? "GPU " : "", "memory for the models: ", each,
                   "and ", MiB(std::max<int64_t>(0, available_bytes)),
                   " are available; see their kv-cache-tokens and max-model-len");
}

int64_t ShareOfFirst(std::span<const MemoryNeeds> models, int64_t available_bytes) {
  const auto grows = [](const MemoryNeeds& needs) {
    return needs.page_bytes > 0 && (!needs.kv_tokens || needs.layout.state_blocks > 0);
  };
  int64_t spare = available_bytes;
  for (const MemoryNeeds& needs : models) spare -= LeastBytes(needs);
  if (spare > 0 && grows(models[0])) spare /= std::ranges::count_if(models, grows);
  return LeastBytes(models[0]) + spare;
}

}  // namespace sardine::engine
