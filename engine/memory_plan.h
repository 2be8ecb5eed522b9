#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "engine/cache/cache_layout.h"
#include "engine/group/peers.h"

namespace sardine::engine {

// What the model takes, what the machine has, and what the operator asked for.
struct MemoryNeeds {
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;
  int64_t page_bytes = 0;  // For a page of every group. 0 for a model with no KV cache.
  int64_t model_context = 0;
  int64_t available_bytes = 0;
  int32_t max_sequences = 0;
  std::optional<int32_t> context;
  std::optional<int32_t> kv_tokens;
  bool on_gpu = false;
  cache::CacheLayout layout;
  int64_t adapter_bytes = 0;  // Of those that it starts with, and the room for more.
  int32_t whole_chunk = 0;    // The most rows of a chunk that cannot be cut.
};

// Nothing on the model's path is allocated beyond this once the server is up. Other weights and
// adapters that are loaded later may take what all the plans leave.
struct MemoryPlan {
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;
  int64_t kv_bytes = 0;
  int32_t kv_pages = 0;
  int32_t states = 0;       // Of recurrent layers. Either may take the other's room in the pool.
  int32_t state_pages = 0;  // Their part of `kv_pages`.
  int32_t context = 0;      // The most tokens in a sequence. One of them always fits in the pool.
  int64_t adapter_bytes = 0;

  int64_t Bytes() const { return weight_bytes + adapter_bytes + activation_bytes + kv_bytes; }
  std::string ToString() const;
};

// Rounded up, for a message.
std::string MiB(int64_t bytes);

// Unless told otherwise, the KV pool is 2 GiB, or what one whole context needs if that is more, and
// never more than the sequences can fill or than 80% of the memory that is left. On a GPU it is all
// that is left, if the sequences can fill that. The context is the model's, cut to the pool.
// Recurrent layers then add a state and a snapshot for each sequence, or as many as fit. What the
// operator asked for and cannot have is an error.
absl::StatusOr<MemoryPlan> PlanMemory(const MemoryNeeds& needs);

// The same for one rank of a group. All get the pages and the context of the one that has fewest.
absl::StatusOr<MemoryPlan> PlanMemory(const MemoryNeeds& needs, const group::Peers& peers);

// Fails with what each needs, unless there is room for the least of them all.
absl::Status CheckFitTogether(std::span<const MemoryNeeds> models,
                              std::span<const std::string> names, int64_t available_bytes);

// What the first of several models may take of the memory that is left for them all. Each is sure
// of its weights, its activations and the sizes that were asked for. Those whose KV pool has no
// given size share the rest equally.
int64_t ShareOfFirst(std::span<const MemoryNeeds> models, int64_t available_bytes);

}  // namespace sardine::engine
