#include "tests/emulator/block.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "kernels/base/status.h"
#include "tests/emulator/global_memory.h"

namespace sardine::emulator {
namespace {

// Not a power of two, so that the lanes' stacks do not share cache sets.
constexpr size_t kStackBytes = (128 << 10) + 1280;

// Lends a fiber the stack that its thread always has.
struct LentStack {
  std::byte* bottom;

  boost::context::stack_context allocate() const {
    boost::context::stack_context stack;
    stack.size = kStackBytes;
    stack.sp = bottom + kStackBytes;
    return stack;
  }
  void deallocate(boost::context::stack_context& /*stack*/) const {}
};

bool SamePlace(const Block::Thread& a, const Block::Thread& b) {
  return a.collective == b.collective && a.site.line == b.site.line;
}

Fault Diverged(const char* what, Site site) {
  return {Cat("not all threads come to the ", what, " at ", site.file, ":", site.line)};
}

}  // namespace

Block& Block::Get() {
  static auto* block = new Block();
  return *block;
}

Block::Block() : threads_(kMaxThreads + 1) {
  void* stacks = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  SARDINE_CHECK(stacks != MAP_FAILED);
  stacks_ = static_cast<std::byte*>(stacks);
}

void Block::Run(const std::function<void()>& body, size_t shared_bytes, std::mt19937& random) {
  const auto threads = static_cast<int>(blockDim.x);
  shared_.Start(shared_bytes);
  for (int thread = 0; thread < threads; ++thread) Create(thread, body);
  try {
    Schedule(threads / kLanes, random);
  } catch (const Fault& fault) {
    fault_ = fault;
  }
  if (!fault_) return;
  const std::string message = Cat(fault_->message, " (block ", blockIdx.x, ")");
  fault_.reset();
  for (int thread = 0; thread < threads; ++thread) threads_[thread].fiber = {};
  throw Fault{message};
}

void Block::Create(int thread, const std::function<void()>& body) {
  const auto main = [this, &body](boost::context::fiber&& from) {
    threads_[previous_].fiber = std::move(from);
    try {
      body();
    } catch (const Fault& fault) {
      fault_ = fault;
    }
    previous_ = std::exchange(running_, kScheduler);
    return std::move(threads_[kScheduler].fiber);
  };
  Thread& created = threads_[thread];
  created.copies.clear();
  created.accesses.clear();
  created.fiber = {std::allocator_arg, LentStack{stacks_ + thread * kStackBytes}, main};
}

// As in CUDA, a thread that has returned counts as having come to every barrier.
void Block::Schedule(int warps, std::mt19937& random) {
  std::vector<int> order(warps);
  std::iota(order.begin(), order.end(), 0);
  for (const Thread* waiting = nullptr;; waiting = nullptr) {
    std::shuffle(order.begin(), order.end(), random);
    lane_twist_ = static_cast<int>(random() % kLanes);
    for (const int warp : order) {
      const Thread* stands = RunWarp(warp);
      if (stands == nullptr) continue;
      if (waiting != nullptr && !SamePlace(*waiting, *stands)) {
        throw Diverged("barrier", stands->site);
      }
      waiting = stands;
    }
    if (waiting == nullptr) return;
    shared_.PassBarrier();
  }
}

// Gives a thread that waits at a barrier, or null if all have returned.
const Block::Thread* Block::RunWarp(int warp) {
  warp_ = warp;
  while (true) {
    turn_ = 0;
    for (int lane = NextLane(); lane != kScheduler; lane = NextLane()) {
      SwitchTo(lane);
      if (fault_) throw Fault(*fault_);
    }
    if (settings().count_bank_conflicts) CountConflicts(warp);
    const Thread* stands = WhereWarpStands(warp);
    if (stands == nullptr || stands->collective == nullptr) return stands;
    std::array<void*, kLanes> operands;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Thread& thread = threads_[warp * kLanes + lane];
      if (!thread.fiber) throw Diverged("warp's instruction", stands->site);
      operands[lane] = thread.operands;
    }
    stands->collective(operands, warp * kLanes);
  }
}

const Block::Thread* Block::WhereWarpStands(int warp) const {
  const Thread* first = nullptr;
  for (const Thread& thread : std::span(threads_).subspan(warp * kLanes, kLanes)) {
    if (!thread.fiber) continue;
    if (first == nullptr) first = &thread;
    if (!SamePlace(*first, thread)) throw Diverged("instruction", first->site);
  }
  return first;
}

// Each lane's nth access is taken for the same instruction, as it is where lanes do not diverge.
// One pass is for as many lanes as make 128 bytes.
void Block::CountConflicts(int warp) {
  const std::span<Thread> lanes = std::span(threads_).subspan(warp * kLanes, kLanes);
  for (size_t n = 0; n < lanes[0].accesses.size(); ++n) {
    const size_t together = 128 / std::min<uint32_t>(lanes[0].accesses[n].bytes, 16);
    for (size_t first = 0; first < kLanes; first += together) {
      std::vector<SharedMemory::Access> accesses;
      for (const Thread& lane : lanes.subspan(first, std::min(together, kLanes - first))) {
        if (n < lane.accesses.size()) accesses.push_back(lane.accesses[n]);
      }
      counters().bank_conflicts += SharedMemory::Conflicts(accesses);
    }
  }
  for (Thread& lane : lanes) lane.accesses.clear();
}

std::byte* Block::Global(const void* address, size_t bytes, GlobalRaces::Kind kind) {
  if (settings().find_global_races) {
    const int64_t block = (int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    races_.Note(address, bytes, kind, {block, shared_.barriers(), running_});
  }
  return GlobalMemory::Get().Find(address, bytes);
}

int Block::NextLane() {
  while (turn_ < kLanes) {
    const int thread = warp_ * kLanes + (turn_++ ^ lane_twist_);
    if (threads_[thread].fiber) return thread;
  }
  return kScheduler;
}

void Block::SwitchTo(int thread) {
  previous_ = std::exchange(running_, thread);
  threadIdx.x = thread;
  boost::context::fiber from = std::move(threads_[thread].fiber).resume();
  threads_[previous_].fiber = std::move(from);
}

void Block::Meet(Collective collective, void* operands, Site site) {
  Thread& waiting = thread();
  waiting.collective = collective;
  waiting.operands = operands;
  waiting.site = site;
  SwitchTo(NextLane());
}

}  // namespace sardine::emulator
