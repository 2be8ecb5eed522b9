#include "engine/model/shares/share.h"

#include <algorithm>
#include <cstdint>

#include "base/integers.h"

namespace sardine::model {
namespace {

kernels::Range Scaled(kernels::Range run, int unit) { return {run.begin * unit, run.end * unit}; }

// One of `parts` runs that cover `count` things, and differ in size by one at most.
kernels::Range EvenRun(int count, int part, int parts) {
  const auto start = [&](int64_t own) { return static_cast<int>(own * count / parts); };
  return {start(part), start(part + 1)};
}

}  // namespace

int Share::size() const {
  int size = 0;
  for (const kernels::Range run : runs_) size += run.size();
  return size;
}

void Share::Add(kernels::Range run) {
  if (run.empty()) return;
  if (runs_.empty() || runs_.back().end != run.begin) runs_.push_back(run);
  runs_.back().end = run.end;
}

Share Share::Times(int unit) const {
  Share finer = None(whole_ * unit);
  for (const kernels::Range run : runs_) finer.Add(Scaled(run, unit));
  return finer;
}

Share Share::Then(const Share& next) const {
  Share both = *this;
  both.whole_ += next.whole_;
  for (const kernels::Range run : next.runs_) both.Add(run.From(-whole_));
  return both;
}

std::vector<float> Share::Of(std::span<const float> values) const {
  std::vector<float> own;
  for (const kernels::Range run : runs_) {
    const int64_t each = std::ssize(values) / whole_;
    own.insert(own.end(), values.begin() + run.begin * each, values.begin() + run.end * each);
  }
  return own;
}

Cut Cut::Times(int unit) const {
  Cut finer = {own.Times(unit), shares};
  for (kernels::Range& run : finer.shares) run = Scaled(run, unit);
  return finer;
}

Cut CutOf(int whole, kernels::GroupPlace place, int together) {
  const int units = CeilDiv(whole, together);
  if (place.shards == 1 || units < place.shards) return {Share::All(whole)};
  std::vector<kernels::Range> shares(place.shards);
  for (int shard = 0; shard < place.shards; ++shard) {
    shares[shard] = Scaled(EvenRun(units, shard, place.shards), together).Intersect({0, whole});
  }
  return {{whole, shares[place.shard]}, shares};
}

HeadCut CutOfHeads(int heads, int groups, kernels::GroupPlace place) {
  if (place.shards > heads) return {{Share::All(heads)}, Share::All(groups)};
  const int each = heads / groups;
  if (place.shards <= groups) {
    const Cut cut = CutOf(groups, place, 1);
    return {cut.Times(each), cut.own};
  }
  std::vector<kernels::Range> shares;
  for (int group = 0; group < groups; ++group) {
    const int parts = EvenRun(place.shards, group, groups).size();
    for (int part = 0; part < parts; ++part) {
      shares.push_back(EvenRun(each, part, parts).From(-group * each));
    }
  }
  const kernels::Range own = shares[place.shard];
  const int group = own.begin / each;
  return {{{heads, own}, shares}, {groups, {group, group + 1}}, /*splits_groups=*/true};
}

HeadCut CutOfHeadsInTurns(int heads, int keys, kernels::GroupPlace place) {
  HeadCut cut = {CutOf(heads, place, 1), Share::All(keys)};
  if (!cut.heads.divided()) return cut;
  cut.groups = Share::None(keys);
  const kernels::Range own = cut.heads.shares[place.shard];
  for (int head = own.begin; head < own.end; ++head) cut.groups.Add({head % keys, head % keys + 1});
  return cut;
}

}  // namespace sardine::model
