#pragma once

#include <array>
#include <boost/context/fiber.hpp>
#include <functional>
#include <optional>
#include <random>
#include <vector>

#include "tests/emulator/emulator.h"
#include "tests/emulator/global_races.h"
#include "tests/emulator/instructions.h"
#include "tests/emulator/shared_memory.h"

namespace sardine::emulator {

inline constexpr int kLanes = 32;
inline constexpr int kMaxThreads = 1024;

// Runs blocks, one at a time. Each warp runs as far as it can before the next starts, which is the
// widest skew that a real device could show, and the order of warps and of lanes is random.
class Block {
 public:
  // A warp's instruction, made at once for all lanes from the operands of each.
  using Collective = void (*)(const std::array<void*, kLanes>& operands, int first_thread);

  struct Copy {
    SharedMemory::Access to;
    const std::byte* from = nullptr;
    int64_t group = 0;
  };

  struct Thread {
    boost::context::fiber fiber;  // Empty while it runs, and when it has returned.
    // What it waits for. With no collective, that is a barrier.
    Collective collective = nullptr;
    void* operands = nullptr;
    Site site;
    std::vector<Copy> copies;  // That it has not waited for, the oldest first.
    int64_t groups = 0;
    std::vector<SharedMemory::Access> accesses;  // Since its warp last met, if conflicts count.
  };

  static Block& Get();

  void StartKernel() { races_.StartKernel(); }

  // With blockIdx, blockDim and gridDim already set. It throws the first Fault of any thread.
  void Run(const std::function<void()>& body, size_t shared_bytes, std::mt19937& random);

  // For the running thread.
  Thread& thread() { return threads_[running_]; }
  SharedMemory& shared() { return shared_; }
  std::byte* Global(const void* address, size_t bytes, GlobalRaces::Kind kind);
  void Meet(Collective collective, void* operands, Site site);

 private:
  static constexpr int kScheduler = kMaxThreads;

  Block();
  void Create(int thread, const std::function<void()>& body);
  void Schedule(int warps, std::mt19937& random);
  const Thread* RunWarp(int warp);
  const Thread* WhereWarpStands(int warp) const;
  void CountConflicts(int warp);
  int NextLane();
  void SwitchTo(int thread);

  std::vector<Thread> threads_;  // The last is the scheduler.
  std::byte* stacks_;
  SharedMemory shared_;
  GlobalRaces races_;
  std::optional<Fault> fault_;
  int running_ = kScheduler;
  int previous_ = kScheduler;
  int warp_ = 0;
  int turn_ = 0;        // Of the lanes of `warp_`.
  int lane_twist_ = 0;  // A turn's lane is the turn XOR this.
};

}  // namespace sardine::emulator
