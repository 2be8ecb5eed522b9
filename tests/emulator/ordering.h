#pragma once

#include <cstdint>
#include <vector>

#include "tests/emulator/kernel.h"

namespace sardine::emulator {

// Which of a block's accesses to memory are sure to come before which, in whatever order its
// threads happen to run.
//
// An access is made by an agent: a thread, a warp as a whole (ldmatrix), a warpgroup's wgmmas, or
// the bulk copies that count on one mbarrier. If the kernel has only barriers for the whole block,
// the time of the last one says everything. Otherwise each warp has a vector clock, which says up
// to what time it has heard from each agent, and barriers carry such clocks from warp to warp.
class Ordering {
 public:
  static constexpr int kMaxMbarriers = 128;

  struct Touch {
    uint32_t at = 0;
    int32_t agent = 0;  // If negative, only a barrier for the whole block orders it.

    bool operator==(const Touch&) const = default;
  };

  // A time for each agent, and then another: up to which a proxy fence has followed its accesses.
  using Clock = std::vector<uint32_t>;

  void StartBlock(int threads, bool needs_clocks);

  // Threads are the first agents. A warpgroup's wgmmas go by the agent of its first warp's.
  int WarpAgent(int warp) const { return threads_ + warp; }
  int WgmmaAgent(int warp) const { return threads_ + warps_ + warp; }
  int CopyAgent(int mbarrier) const { return threads_ + 2 * warps_ + mbarrier; }
  bool IsWgmma(int agent) const { return agent >= WgmmaAgent(0) && agent < CopyAgent(0); }
  bool IsCopy(int agent) const { return agent >= CopyAgent(0); }

  bool has_clocks() const { return has_clocks_; }
  uint32_t now() const { return now_; }
  // Everything so far is before the time that this gives.
  uint32_t Tick() { return ++now_; }
  bool IsOfThisBlock(Touch touch) const { return touch.at >= started_at_; }
  bool PrecedesEverybody(Touch touch) const { return touch.at < settled_at_; }

  // Whether it comes before what `agent`, a thread or a warp, does now.
  bool Precedes(Touch touch, int agent) const {
    return PrecedesEverybody(touch) || touch.agent == agent ||
           (has_clocks_ && HasHeard(touch, agent));
  }
  // Whether it is sure to be over for a bulk copy or a wgmma that `agent` starts now.
  bool IsFenced(Touch touch, int agent) const;

  Clock NewClock() const { return Clock(2 * agents()); }
  void PassBarrier();
  void SyncWarp(int warp);
  void Release(int warp, LaneMask lanes, Clock& into);
  void Acquire(int warp, LaneMask lanes, const Clock& from);
  void FenceProxy(int warp, LaneMask lanes);
  void EndWgmmasBefore(int warp, uint32_t time);

 private:
  // What only some lanes have heard is kept apart, as if each of those had heard all of it.
  struct Heard {
    Clock by_all;
    Clock by_some;
    LaneMask some = 0;

    const Clock& By(LaneMask lanes) const { return (lanes & some) != 0 ? by_some : by_all; }
  };

  size_t agents() const { return CopyAgent(kMaxMbarriers); }
  const Clock& ClockOf(int agent) const;
  bool HasHeard(Touch touch, int agent) const;
  template <typename Change>
  void Tell(int warp, LaneMask lanes, const Change& change);

  int threads_ = 0;
  int warps_ = 0;
  bool has_clocks_ = false;
  uint32_t now_ = 0;  // It runs on over all blocks.
  uint32_t started_at_ = 0;
  uint32_t barrier_at_ = 0;
  uint32_t settled_at_ = 0;
  std::vector<Heard> heard_;  // By warp.
};

}  // namespace sardine::emulator
