#include "kernels/cpu/stream_trial.h"

#include <bit>

#include "kernels/cpu/integer/lookahead.h"

namespace sardine::kernels::cpu {

int StreamTrial::streams() const { return 2 * votes_for_many_ > votes_ ? kMostStreams : 1; }

void StreamTrial::Run(const void* matrix, int rows,
                      absl::FunctionRef<Duration(int streams)> multiply) {
  if (decided()) {
    multiply(streams());
    return;
  }
  Timing& first = waiting_[matrix];
  if (first.rows != rows) {
    // Each way goes first half of the time, in an order that no pattern of layers follows.
    const bool many = std::popcount(static_cast<uint64_t>(pairs_begun_++)) % 2 == 1;
    first = {rows, many, multiply(many ? kMostStreams : 1)};
    return;
  }
  const bool first_wins = first.taken < multiply(first.many ? 1 : kMostStreams);
  votes_for_many_ += first_wins == first.many ? 1 : 0;
  ++votes_;
  first = {};
  if (decided()) waiting_.clear();
}

}  // namespace sardine::kernels::cpu
