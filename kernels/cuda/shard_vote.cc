#include "kernels/cuda/shard_vote.h"

#include <algorithm>
#include <span>

#include "base/status.h"

namespace sardine::kernels::gpu {

absl::StatusOr<int64_t> FirstInCommon(const Ballot& own, Link& link) {
  const GroupPlace place = link.place();
  const auto rank = [&](int shard) { return place.RankOf(place.stage, shard); };
  int64_t chosen = 0;
  const std::span<std::byte> answer = std::as_writable_bytes(std::span(&chosen, 1));
  if (place.shard > 0) {
    RETURN_IF_ERROR(link.Send(rank(0), std::as_bytes(std::span(own))));
    RETURN_IF_ERROR(link.Receive(rank(0), answer));
    return chosen;
  }
  Ballot common = own;
  for (int shard = 1; shard < place.shards; ++shard) {
    Ballot other = {};
    RETURN_IF_ERROR(link.Receive(rank(shard), std::as_writable_bytes(std::span(other))));
    for (int64_t& number : common) {
      if (number != 0 && std::ranges::count(other, number) == 0) number = 0;
    }
  }
  for (const int64_t number : common) chosen = chosen == 0 ? number : chosen;
  for (int shard = 1; shard < place.shards; ++shard)
    RETURN_IF_ERROR(link.Send(rank(shard), answer));
  return chosen;
}

}  // namespace sardine::kernels::gpu
