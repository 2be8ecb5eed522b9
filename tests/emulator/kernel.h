// A kernel, parsed and ready to run. An instruction works on the 32 lanes of a warp at once.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace sardine::emulator {

inline constexpr int kLanes = 32;
inline constexpr int kGroupWarps = 4;  // In a warpgroup.
inline constexpr int kMaxThreads = 1024;

using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <typename T>
using Lanes = std::array<T, kLanes>;

template <typename Visit>
void ForEachLane(LaneMask lanes, const Visit& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

// A warp's registers are rows of 32 bits a lane. Constants and addresses of symbols have rows too.
struct Operand {
  int32_t row = -1;
  bool wide = false;   // It has 64 bits, with the upper half in the next row.
  int32_t offset = 0;  // Of an address.
};

// The first rows, in this order.
inline constexpr std::array<std::string_view, 13> kSpecialRegisters = {
    "%tid.x",   "%tid.y",   "%tid.z",    "%ntid.x",   "%ntid.y",   "%ntid.z", "%ctaid.x",
    "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid"};

enum class Flow : uint8_t {
  kNext,
  kWholeWarp,  // It waits for all 32 lanes.
  kBranch,
  kExit,
  kBarrier,  // It waits for all lanes that have not exited.
  kWait,     // Its lanes wait until it is ready, and the others go on.
};

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParam };

struct Instruction;
class Warp;

// One spelling of an instruction, with all its modifiers, such as "ld.shared.v4.u32".
struct Opcode {
  void (*execute)(const Instruction& instruction, Warp& warp, LaneMask lanes) = nullptr;
  int operands = 0;  // Counting each element of a vector.
  Flow flow = Flow::kNext;
  Space space = Space::kGeneric;
  // What it is among Counters::synchronizations, such as "barrier", if it can be dropped.
  const char* synchronization = nullptr;
  bool (*ready)(const Instruction& instruction, Warp& warp, LaneMask lanes) = nullptr;
  bool needs_clocks = false;  // It orders some threads of the block, and not all.
  int architecture = 80;      // The first that has it. What needs 90 is taken for sm_90a's alone.
};

// Any spelling that is not in this table is refused, so no modifier can be overlooked. One that
// has several forms is followed by a space and the number of operands.
using Opcodes = std::unordered_map<std::string, Opcode>;
void AddArithmetic(Opcodes& opcodes);
void AddMemoryInstructions(Opcodes& opcodes);
void AddWarpInstructions(Opcodes& opcodes);
void AddBarriers(Opcodes& opcodes);
void AddBulkCopies(Opcodes& opcodes);
void AddWgmma(Opcodes& opcodes);

struct Instruction {
  Opcode opcode;
  std::vector<Operand> operands;  // As written, with vectors spread out.
  int32_t results = 0;            // How many of them, from the first on, are written.
  bool watched = false;           // It touches a register that a wgmma may be using.
  Operand guard;
  bool negated = false;
  int32_t target = 0;         // Of a branch.
  uint32_t used_bytes = ~0U;  // The compiler may widen a load, and then says which bytes it uses.
  std::string_view name;
  std::string_view file;  // Of the source, if it was compiled with -lineinfo.
  int32_t line = 0;

  std::string Site() const { return std::string(file) + ":" + std::to_string(line); }
};

struct Kernel {
  struct Parameter {
    size_t offset = 0;
    size_t bytes = 0;
  };
  struct Constant {
    Operand operand;
    uint64_t value = 0;
  };

  std::string name;
  std::vector<Instruction> code;
  std::vector<Parameter> parameters;
  std::vector<Constant> constants;
  int32_t rows = kSpecialRegisters.size();
  int64_t max_threads = kMaxThreads;
  int64_t min_blocks = 0;    // On a multiprocessor, if it says.
  int ptx_architecture = 0;  // That it was compiled for.
  int architecture = 80;     // That its instructions need.
  bool needs_clocks = false;
  size_t parameter_bytes = 0;
  size_t local_bytes = 0;
  uint64_t shared_base = 0;  // The address of the first byte of dynamic shared memory.
};

}  // namespace sardine::emulator
