#pragma once

#include <chrono>
#include <cstdint>
#include <unordered_map>

#include "absl/functional/function_ref.h"

namespace sardine::kernels::cpu {

// Finds whether a core should read weights as one stream or as kMostStreams, which changes no bit.
// Processors disagree: eight are 1.6 times as fast as one on Zen 3, and one is 1.5 times as fast as
// eight on Zen 5. So the first steps multiply by each matrix in the two ways by turns, and the
// faster of each pair gets a vote.
class StreamTrial {
 public:
  using Duration = std::chrono::steady_clock::duration;

  static constexpr int kVotes = 255;

  bool decided() const { return votes_ == kVotes; }
  // The way that leads so far.
  int streams() const;

  // Calls `multiply`, which says how long it took. The product should be one that waits for memory.
  // `matrix` only tells it from others.
  void Run(const void* matrix, int rows, absl::FunctionRef<Duration(int streams)> multiply);

 private:
  // The first of a pair.
  struct Timing {
    int rows = 0;
    bool many = false;
    Duration taken = {};
  };

  std::unordered_map<const void*, Timing> waiting_;
  int64_t pairs_begun_ = 0;
  int votes_ = 0;
  int votes_for_many_ = 0;
};

}  // namespace sardine::kernels::cpu
