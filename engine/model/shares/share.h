// Which of a product's outputs each shard computes. A sum is never divided, so any cut will do for
// the bits.
#pragma once

#include <span>
#include <vector>

#include "kernels/band.h"
#include "kernels/group.h"

namespace sardine::model {

// What one shard holds of `whole` things, such as a matrix's rows: some runs of them, in its order.
class Share {
 public:
  static Share All(int whole) { return {whole, {0, whole}}; }
  static Share None(int whole) { return {whole, {}}; }
  Share(int whole, kernels::Range run) : whole_(whole) { Add(run); }

  int whole() const { return whole_; }
  int size() const;
  bool all() const { return *this == All(whole_); }
  std::span<const kernels::Range> runs() const { return runs_; }

  void Add(kernels::Range run);
  // Where each of the things is `unit` smaller ones.
  Share Times(int unit) const;
  // Of these things with the others after them.
  Share Then(const Share& next) const;
  // `values` has as many for each of the whole.
  std::vector<float> Of(std::span<const float> values) const;

  bool operator==(const Share&) const = default;

 private:
  int whole_;
  std::vector<kernels::Range> runs_;  // None is empty, or goes on from the one before.
};

// A width of which each shard computes a run, or else every shard all.
struct Cut {
  Share own;
  std::vector<kernels::Range> shares;  // As for Backend::Gather. Empty if it stays whole.

  bool divided() const { return !shares.empty(); }
  Cut Times(int unit) const;
};

// The rows of a tensor core's tile.
inline constexpr int kOutputsTogether = 16;
// Of a table. No rounding of weights takes columns from both sides of such a boundary.
inline constexpr int kColumnsTogether = 256;

// As even as can be, at multiples of `together`. What is too narrow for that stays whole.
Cut CutOf(int whole, kernels::GroupPlace place, int together = kOutputsTogether);

// Of heads that share keys in equal groups of neighbours.
struct HeadCut {
  Cut heads;
  Share groups;
  bool splits_groups = false;
};

// Each shard has whole groups. Past one shard for each, it has some heads of one group, and past
// one for each head all stay whole.
HeadCut CutOfHeads(int heads, int groups, kernels::GroupPlace place);

// The same where head h has key h % keys. A shard then has a key for each of its heads.
HeadCut CutOfHeadsInTurns(int heads, int keys, kernels::GroupPlace place);

}  // namespace sardine::model
