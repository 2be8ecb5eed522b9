#include "kernels/plan/shared_splits.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "base/integers.h"

namespace sardine::kernels::plan {

std::vector<SharedSplit> FindSharedSplits(const Batch& batch, const AttentionSpec& spec,
                                          int32_t split_keys, int32_t most_queries) {
  std::vector<SharedSplit> found;
  if (batch.sequences() < 2) return found;
  const int32_t split_pages = split_keys / kPageTokens;
  struct Holders {
    int32_t first;
    int32_t index = -1;  // Into `found`, once there are two.
  };
  absl::flat_hash_map<std::pair<int32_t, absl::Span<const int32_t>>, Holders> by_pages;
  for (int32_t sequence = 0; sequence < batch.sequences(); ++sequence) {
    const int32_t queries = batch.QueryLength(sequence);
    if (queries < 1 || queries > most_queries) continue;
    const int32_t length = batch.key_lengths[sequence];
    const Band mask = spec.MaskOf(batch, sequence);
    const Range seen_by_all =
        mask.Visible(length - queries, length).Intersect(mask.Visible(length - 1, length));
    for (int32_t split = CeilDiv(seen_by_all.begin, split_keys);
         split < seen_by_all.end / split_keys; ++split) {
      const absl::Span<const int32_t> pages(
          &batch.PageTable(sequence, spec.table)[split * split_pages], split_pages);
      Holders& holders = by_pages.try_emplace({split, pages}, Holders{sequence}).first->second;
      if (holders.first == sequence) continue;
      if (holders.index < 0) {
        holders.index = static_cast<int32_t>(found.size());
        found.push_back({split, {holders.first}});
      }
      found[holders.index].sequences.push_back(sequence);
    }
  }
  return found;
}

}  // namespace sardine::kernels::plan
