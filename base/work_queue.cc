#include "base/work_queue.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/counted_heap.h"

namespace sardine {

constexpr int kBackgroundNiceness = 10;
// Niceness is not enough, since the model's threads yield while they wait for each other.
constexpr int kRestPerWork = 7;
constexpr std::chrono::milliseconds kRestTick(5);

WorkQueue::WorkQueue(WorkQueueOptions options) : options_(std::move(options)) {
  for (int i = 0; i < options_.threads; ++i) threads_.emplace_back([this] { Work(); });
}

void WorkQueue::Post(std::function<void()> task, TaskOwner owner) {
  const MustAllocate must_allocate;
  {
    const std::scoped_lock lock(mutex_);
    Tenant& tenant = tenants_[owner.tenant];
    if (tenant.tasks.empty()) tenant.used = std::max(tenant.used, share_);
    const auto [line, is_new] = tenant.tasks.try_emplace(owner.request);
    line->second.push_back(std::move(task));
    if (!is_new) return;
    tenant.turns.push_back(owner.request);
  }
  wake_.notify_one();
}

void WorkQueue::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  stopped_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkQueue::Rest(Clock::duration worked) {
  const auto until = Clock::now() + kRestPerWork * worked;
  while (Clock::now() < until && options_.others_busy()) {
    std::unique_lock lock(mutex_);
    if (stopped_.wait_for(lock, kRestTick, [&] { return stopping_; })) return;
  }
}

WorkQueue::Tenant* WorkQueue::NextLocked() {
  Tenant* next = nullptr;
  for (auto& [id, tenant] : tenants_) {
    if (tenant.turns.empty() || tenant.running == options_.threads_per_tenant) continue;
    if (next == nullptr || tenant.used < next->used) next = &tenant;
  }
  return next;
}

void WorkQueue::ChargeLocked(Tenant& tenant, uint64_t request, Clock::duration took) {
  const auto busy = [](const auto& entry) { return !entry.second.tasks.empty(); };
  share_ += took / std::ranges::count_if(tenants_, busy);
  tenant.used += took;
  --tenant.running;
  if (tenant.tasks[request].empty()) {
    tenant.tasks.erase(request);
  } else {
    tenant.turns.push_back(request);
  }
  if (std::ranges::none_of(tenants_, busy)) return tenants_.clear();
  std::erase_if(tenants_, [&](const auto& one) { return !busy(one) && one.second.used <= share_; });
}

void WorkQueue::Work() {
  if (options_.others_busy) {  // Linux keeps a niceness for each thread.
    const auto thread = static_cast<id_t>(gettid());
    setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + kBackgroundNiceness);
  }
  std::unique_lock lock(mutex_);
  while (true) {
    Tenant* tenant = nullptr;
    wake_.wait(lock, [&] {
      tenant = NextLocked();
      return stopping_ || tenant != nullptr;
    });
    if (stopping_) return;
    const uint64_t request = tenant->turns.front();
    tenant->turns.pop_front();
    ++tenant->running;
    std::function<void()> task = std::move(tenant->tasks[request].front());
    tenant->tasks[request].pop_front();
    if (NextLocked() != nullptr) wake_.notify_one();
    lock.unlock();
    const auto start = Clock::now();
    std::exchange(task, nullptr)();
    TrimHeap();
    if (options_.others_busy) Rest(Clock::now() - start);
    lock.lock();
    ChargeLocked(*tenant, request, Clock::now() - start);
  }
}

}  // namespace sardine
