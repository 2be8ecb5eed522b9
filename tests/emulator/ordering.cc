#include "tests/emulator/ordering.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::emulator {
namespace {

void Merge(const uint32_t* from, size_t count, uint32_t* into) {
  for (size_t i = 0; i < count; ++i) into[i] = std::max(into[i], from[i]);
}

void Merge(const Ordering::Clock& from, Ordering::Clock& into) {
  Merge(from.data(), from.size(), into.data());
}

}  // namespace

void Ordering::StartBlock(int threads, bool needs_clocks) {
  threads_ = threads;
  warps_ = threads / kLanes;
  has_clocks_ = needs_clocks;
  SARDINE_CHECK(now_ < INT32_MAX);
  started_at_ = barrier_at_ = settled_at_ = Tick();
  if (has_clocks_) heard_.assign(warps_, {NewClock()});
}

const Ordering::Clock& Ordering::ClockOf(int agent) const {
  if (agent >= threads_) return heard_[agent - threads_].by_all;
  return heard_[agent / kLanes].By(LaneMask{1} << agent % kLanes);
}

bool Ordering::HasHeard(Touch touch, int agent) const {
  if (touch.agent < 0) return touch.at < barrier_at_;
  const uint32_t* times = &ClockOf(agent)[touch.agent];
  return touch.at < *std::min_element(times, times + (IsWgmma(touch.agent) ? kGroupWarps : 1));
}

bool Ordering::IsFenced(Touch touch, int agent) const {
  if (!IsOfThisBlock(touch) || IsCopy(touch.agent) || IsWgmma(touch.agent)) return true;
  return touch.agent >= 0 && touch.at < ClockOf(agent)[agents() + touch.agent];
}

// It does not wait for copies or wgmmas, so with clocks it settles nothing by itself.
void Ordering::PassBarrier() {
  barrier_at_ = Tick();
  if (!has_clocks_) {
    settled_at_ = barrier_at_;
    return;
  }
  Clock all = NewClock();
  for (int warp = 0; warp < warps_; ++warp) Release(warp, kAllLanes, all);
  heard_.assign(warps_, {all});
}

void Ordering::SyncWarp(int warp) {
  Release(warp, kAllLanes, heard_[warp].by_all);
  heard_[warp].some = 0;
}

void Ordering::Release(int warp, LaneMask lanes, Clock& into) {
  Merge(heard_[warp].By(lanes), into);
  into[WarpAgent(warp)] = Tick();
  ForEachLane(lanes, [&](int lane) { into[warp * kLanes + lane] = now_; });
}

template <typename Change>
void Ordering::Tell(int warp, LaneMask lanes, const Change& change) {
  Heard& heard = heard_[warp];
  if (lanes == kAllLanes) {
    change(heard.by_all);
  } else {
    if (heard.some == 0) heard.by_some = heard.by_all;
    heard.some |= lanes;
  }
  if (heard.some != 0) change(heard.by_some);
}

void Ordering::Acquire(int warp, LaneMask lanes, const Clock& from) {
  Tell(warp, lanes, [&](Clock& clock) { Merge(from, clock); });
}

void Ordering::FenceProxy(int warp, LaneMask lanes) {
  Tick();
  Tell(warp, lanes, [&](Clock& clock) {
    uint32_t* fenced = &clock[agents()];
    Merge(clock.data(), agents(), fenced);
    fenced[WarpAgent(warp)] = now_;
    ForEachLane(lanes, [&](int lane) { fenced[warp * kLanes + lane] = now_; });
  });
}

void Ordering::EndWgmmasBefore(int warp, uint32_t time) {
  Tell(warp, kAllLanes, [&](Clock& clock) { clock[WgmmaAgent(warp)] = time; });
}

}  // namespace sardine::emulator
