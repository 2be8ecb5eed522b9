// A GPU for tests, on the CPU. It takes the place of CUDA's runtime library under the objects that
// nvcc made, and interprets their PTX. Whatever CUDA leaves undefined is a fault here.
//
// What it models, and fails on:
//
//   memory    It is fresh as NaN, and aligned no better than declared. Faults are an address that
//             is no multiple of the whole vector's size, a byte out of bounds, a host pointer, and
//             on request races.
//   shared    The same, any access that no barrier or wait orders, and reading before writing. On
//             request it counts bank conflicts.
//   lanes     Each has its own place in the code, and the earliest runs first. Threads that have
//             exited leave barriers. Faults are threads at different barriers, shfl, vote, ldmatrix
//             or mma with lanes missing, and a wait that can never end.
//   copies    The work of cp.async and of streams lands at the last moment that CUDA allows. A bulk
//             copy's bytes are only for threads that have heard of the end of its mbarrier's phase.
//   wgmma     Its registers and its shared memory are out of reach until each warp has waited.
//             Faults are warps that disagree, and a missing wgmma.fence or fence.proxy.async.
//   launches  Faults are a grid or a block past its limits, shared memory past sm_86's 99 KB or
//             sm_90's 227, instructions that the device lacks, waiting or allocating while a graph
//             is captured, and a dependent kernel that touches global memory before its wait.
//
// Blocks and warps run in a seeded random order. mma and wgmma truncate their sums, to 13 bits for
// FP8, and add in different orders, since nothing promises that they agree. A fault names the
// instruction, its source line, the block and the kernel. The tests drop each barrier and wait of
// the real kernels in turn, and plant bad addresses, to show that each is caught.
//
// An instruction that it does not know, with exactly those modifiers, is refused by name. To add
// one, follow the PTX manual: give its function for one lane in arithmetic.cc, or for a warp in
// memory_instructions.cc, warp_instructions.cc, barriers.cc, bulk_copies.cc or wgmma.cc.
//
// It says nothing of ptxas, of speed, or of the last bits of a real tensor core's sums. Any host
// thread may call CUDA, but the functions below are only for times when no other does.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

namespace sardine::emulator {

// What happens to a kernel.
enum class Mishap {
  kNone,
  kWrongSums,  // Of mma and wgmma.
  kFault,
  kHang,  // The host's waits for it never end.
};

struct Settings {
  int devices = 1;  // A process uses that of its first stream. Work for another is a fault.
  int capability = 8;
  int minor = 0;
  int driver = 99000;  // As cudaDriverGetVersion gives it.
  int multiprocessors = 4;
  int shared_bytes_per_multiprocessor = 228 << 10;
  int64_t memory_bytes = int64_t{16} << 30;
  uint32_t seed = 0;  // Of the order of blocks, of warps, and of lanes in an atomic instruction.
  // These take time. Races in shared memory are always found.
  bool find_global_races = false;
  bool count_bank_conflicts = false;
  bool list_synchronizations = false;

  // Planted faults.
  std::string dropped;            // One of Counters::synchronizations, which then does nothing.
  bool wrong_swizzle = false;     // ldmatrix's odd lanes read the neighbouring chunk.
  bool unguarded_copies = false;  // cp.async reads even where it is told not to.
  std::function<bool()> lost;     // Asked before each kernel.
  std::string refused;            // A launch or graph function that fails, and harms nothing.
  Mishap mishap = Mishap::kNone;
  // It befalls the kernels whose names contain this. Besides, "dependent" stands for those that are
  // launched as such, and "sm_89" and "sm_90" for those whose instructions need that.
  std::string mishap_in;
};

struct Counters {
  int64_t launches = 0;            // Of kernels by the host, outside graphs.
  int64_t dependent_launches = 0;  // Outside graphs, or as they are captured.
  int64_t captures = 0;
  int64_t graph_launches = 0;
  int64_t refusals = 0;
  int64_t allocations = 0;
  int64_t uploads = 0;
  int64_t device_copies = 0;
  int64_t downloaded_bytes = 0;
  int64_t blocks = 0;
  int64_t async_bytes = 0;   // What cp.async and bulk copies have read.
  int64_t loaded_bytes = 0;  // By ld from global memory, once for neighbouring lanes that agree.
  int64_t mmas = 0;
  std::array<int64_t, 32> mmas_by_warp = {};  // By its number in the block.
  int64_t wgmmas = 0;
  int64_t bank_conflicts = 0;              // Passes over shared memory beyond the fewest possible.
  std::set<std::string> synchronizations;  // As "barrier at FILE:LINE", or wait or fence.
  std::set<int> contexts;  // The devices on which cudaSetDevice has made one, which takes memory.
  std::set<std::string> kernels;  // That have run.
};

Settings& settings();
Counters& counters();

// Back to the default settings, with no counts and no fault.
void Reset();

// That have been instantiated, and not destroyed yet.
int64_t GraphsHeld();

// The names of all kernels that nvcc has put into this program.
std::set<std::string> CompiledKernels();

// A program's PTX is in the file of its own name plus ".ptx". Kernels in `ptx` take the place of
// those with the same names.
void ReplaceKernels(std::string ptx);

// Gives what cudaLaunchKernelExC takes for the kernel of that name, which needs no host function.
const void* FunctionOf(std::string_view kernel);

// Ends the kernel or the call. As on a real device, every later call fails too, and
// cudaGetErrorString then says why.
struct Fault {
  std::string message;
};

// For the checks of every access, which are inlined only if they are short.
[[noreturn, gnu::cold]] void Throw(const char* message);
[[noreturn, gnu::cold]] void ThrowOutOfBounds(int64_t offset, size_t bytes, size_t size,
                                              const char* space);

}  // namespace sardine::emulator
