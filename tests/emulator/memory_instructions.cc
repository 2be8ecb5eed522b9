// The instructions that reach memory. Each access must be aligned to its whole size.
#include "tests/emulator/memory_instructions.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/global_memory.h"
#include "tests/emulator/warp.h"

namespace sardine::emulator {
using Kind = GlobalRaces::Kind;

Lanes<uint64_t> AlignedAddresses(const Warp& warp, const Operand& operand, uint32_t bytes,
                                 LaneMask lanes) {
  Lanes<uint64_t> addresses;
  if (operand.wide) {
    addresses = warp.Get<uint64_t>(operand);
    for (uint64_t& address : addresses) address += operand.offset;
  } else {
    std::ranges::transform(warp.Get<uint32_t>(operand), addresses.begin(),
                           [&](uint32_t base) { return base + operand.offset; });
  }
  uint64_t all = 0;
  for (int lane = 0; lane < kLanes; ++lane) all |= addresses[lane] & -uint64_t{lanes >> lane & 1};
  if ((all & (bytes - 1)) != 0) throw Fault{Cat("an address is not aligned to ", bytes, " bytes")};
  return addresses;
}

std::byte* InGlobal(Warp& warp, int lane, uint64_t address, uint32_t bytes, Kind kind) {
  Block& block = warp.block();
  if ((warp.early_lanes() >> lane & 1) != 0) {
    Throw("a dependent kernel touches global memory before its griddepcontrol.wait");
  }
  if (settings().find_global_races) {
    block.races.Note(address, bytes, kind,
                     {block.index, {block.ordering.now(), warp.ThreadOf(lane)}}, block.ordering);
  }
  return GlobalMemory::Get().Find(address, bytes);
}

namespace {

// One pass over shared memory is for as many lanes as make 128 bytes.
void CountConflicts(const Lanes<uint64_t>& addresses, uint32_t bytes, LaneMask lanes) {
  if (!settings().count_bank_conflicts) return;
  const int together = 128 / std::max<int>(bytes, 4);
  for (int first = 0; first < kLanes; first += together) {
    std::vector<SharedMemory::Access> accesses;
    ForEachLane(lanes & kAllLanes >> (kLanes - together) << first, [&](int lane) {
      accesses.push_back({static_cast<uint32_t>(addresses[lane]), bytes});
    });
    counters().bank_conflicts += SharedMemory::Conflicts(accesses);
  }
}

template <typename Byte>
Byte* Within(std::span<Byte> memory, uint64_t address, uint32_t bytes, const char* name) {
  if (address < memory.size() && address + bytes <= memory.size()) return &memory[address];
  ThrowOutOfBounds(static_cast<int64_t>(address), bytes, memory.size(), name);
}

// Checks one lane's access, and gives the place where its bytes really are.
[[gnu::always_inline]] inline std::byte* Reach(const Instruction& instruction, Warp& warp, int lane,
                                               uint64_t address, uint32_t bytes, Kind kind) {
  Space space = instruction.opcode.space;
  if (space == Space::kGeneric && address >= kSharedWindow && address < kDeviceBit) {
    const uint64_t window = address >> 32 << 32;
    space = window == kSharedWindow  ? Space::kShared
            : window == kLocalWindow ? Space::kLocal
                                     : Space::kParam;
    if (space == Space::kParam && kind != Kind::kRead) Throw("a parameter is written");
    address -= window;
  }
  if (space == Space::kParam) {
    return const_cast<std::byte*>(Within(warp.block().parameters, address, bytes, " parameter"));
  }
  if (space == Space::kLocal) return Within(warp.LocalMemoryOf(lane), address, bytes, " local");
  if (space != Space::kShared) return InGlobal(warp, lane, address, bytes, kind);
  SharedMemory& shared = warp.block().shared;
  const SharedMemory::Access access = shared.Locate(address, bytes);
  if (kind == Kind::kRead) return shared.Read(access, warp.ThreadOf(lane), instruction.used_bytes);
  return kind == Kind::kAtomic ? shared.Atomic(access, warp.ThreadOf(lane))
                               : shared.Write(access, warp.ThreadOf(lane));
}

Lanes<uint64_t> AddressesOf(const Instruction& instruction, int operand, const Warp& warp,
                            uint32_t bytes, LaneMask lanes) {
  const auto addresses = AlignedAddresses(warp, instruction.operands[operand], bytes, lanes);
  if (instruction.opcode.space == Space::kShared) CountConflicts(addresses, bytes, lanes);
  return addresses;
}

template <typename T, int Count>
void Load(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  constexpr uint32_t kBytes = Count * sizeof(T);
  const auto addresses = AddressesOf(instruction, Count, warp, kBytes, lanes);
  std::array<Lanes<T>, Count> values = {};
  uint64_t last = 0;
  ForEachLane(lanes, [&](int lane) {
    if (addresses[lane] >= kDeviceBit && addresses[lane] != last)
      warp.block().loaded_bytes += kBytes;
    last = addresses[lane];
    const std::byte* from = Reach(instruction, warp, lane, addresses[lane], kBytes, Kind::kRead);
    for (int i = 0; i < Count; ++i) std::memcpy(&values[i][lane], from + i * sizeof(T), sizeof(T));
  });
  for (int i = 0; i < Count; ++i) warp.Set(instruction.operands[i], values[i], lanes);
}

template <typename T, int Count>
void Store(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  constexpr uint32_t kBytes = Count * sizeof(T);
  const auto addresses = AddressesOf(instruction, 0, warp, kBytes, lanes);
  std::array<Lanes<T>, Count> values;
  for (int i = 0; i < Count; ++i) values[i] = warp.Get<T>(instruction.operands[1 + i]);
  ForEachLane(lanes, [&](int lane) {
    std::byte* to = Reach(instruction, warp, lane, addresses[lane], kBytes, Kind::kWrite);
    for (int i = 0; i < Count; ++i) std::memcpy(to + i * sizeof(T), &values[i][lane], sizeof(T));
  });
}

template <typename Combine>
void Atomic(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const auto addresses = AddressesOf(instruction, 1, warp, 4, lanes);
  auto values = warp.Get<uint32_t>(instruction.operands[2]);
  for (int turn = 0; turn < kLanes; ++turn) {
    const int lane = turn ^ warp.block().lane_twist;
    if ((lanes >> lane & 1) == 0) continue;
    auto& word = *reinterpret_cast<uint32_t*>(
        Reach(instruction, warp, lane, addresses[lane], 4, Kind::kAtomic));
    values[lane] = std::exchange(word, Combine()(word, values[lane]));
  }
  warp.Set(instruction.operands[0], values, lanes);
}

template <uint64_t Distance>
void MoveAddress(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  auto addresses = warp.Get<uint64_t>(instruction.operands[1]);
  for (uint64_t& address : addresses) address += Distance;
  warp.Set(instruction.operands[0], addresses, lanes);
}

// [to], [from], size, bytes to read. The rest becomes zeros.
void StartCopy(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const uint32_t bytes = warp.Get<uint32_t>(instruction.operands[2])[0];
  const auto to = AddressesOf(instruction, 0, warp, bytes, lanes);
  const auto from = AlignedAddresses(warp, instruction.operands[1], bytes, lanes);
  auto read = warp.Get<uint32_t>(instruction.operands[3]);
  if (settings().unguarded_copies) read.fill(bytes);
  SharedMemory& shared = warp.block().shared;
  ForEachLane(lanes, [&](int lane) {
    if (read[lane] > bytes) throw Fault{"a copy reads more than its size"};
    Warp::Copy copy = {shared.Locate(to[lane], bytes), {}, warp.copy_groups()[lane], lane};
    if (read[lane] > 0) {
      copy.from = {InGlobal(warp, lane, from[lane], read[lane], Kind::kRead), read[lane]};
      counters().async_bytes += read[lane];
    }
    shared.StartCopy(copy.to, warp.ThreadOf(lane));
    warp.copies().push_back(copy);
  });
}

void CommitCopies(const Instruction& /*instruction*/, Warp& warp, LaneMask lanes) {
  ForEachLane(lanes, [&](int lane) { ++warp.copy_groups()[lane]; });
}

// A copy lands at the last moment that the ISA allows.
void WaitForCopies(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (IsDropped(instruction)) return;
  const int pending = warp.Get<int32_t>(instruction.operands[0])[0];
  std::erase_if(warp.copies(), [&](const Warp::Copy& copy) {
    const bool lands =
        (lanes >> copy.lane & 1) != 0 && copy.group < warp.copy_groups()[copy.lane] - pending;
    if (lands) warp.block().shared.EndCopy(copy.to, warp.ThreadOf(copy.lane), copy.from);
    return lands;
  });
}

// Lane 8q + r has the address of row r of matrix q, which is 8 by 8. Register q of lane
// 4 * group + place then gets elements 2 * place and the next, of row `group`, or of that column.
template <bool Transposed>
void LoadMatrices(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const int whole_warp = warp.block().ordering.WarpAgent(warp.index());
  const auto addresses = AddressesOf(instruction, 4, warp, 16, lanes);
  SharedMemory& shared = warp.block().shared;
  const uint32_t planted = settings().wrong_swizzle ? 16 : 0;
  for (int q = 0; q < 4; ++q) {
    uint16_t matrix[8][8];
    for (int r = 0; r < 8; ++r) {
      const auto row = shared.Locate(addresses[8 * q + r] ^ (r % 2 * planted), 16);
      std::memcpy(matrix[r], shared.Read(row, whole_warp), 16);
    }
    const auto at = [&](int line, int i) -> uint32_t {
      return Transposed ? matrix[i][line] : matrix[line][i];
    };
    Lanes<uint32_t> pairs;
    for (int lane = 0; lane < kLanes; ++lane) {
      pairs[lane] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
    warp.Set(instruction.operands[q], pairs, lanes);
  }
}

void DefineAccess(Opcodes& opcodes, const std::string& shape, Opcode load, Opcode store) {
  constexpr std::pair<const char*, Space> kSpaces[] = {
      {"", Space::kGeneric},       {".global", Space::kGlobal}, {".global.nc", Space::kGlobal},
      {".shared", Space::kShared}, {".local", Space::kLocal},   {".param", Space::kParam}};
  for (const auto& [name, space] : kSpaces) {
    load.space = store.space = space;
    opcodes[Cat("ld", name, shape)] = load;
    if (space != Space::kParam) opcodes[Cat("st", name, shape)] = store;
  }
}

template <typename T>
void DefineLoadsAndStores(Opcodes& opcodes, std::initializer_list<std::string> types) {
  for (const std::string& type : types) {
    DefineAccess(opcodes, type, {Load<T, 1>, 2}, {Store<T, 1>, 2});
    DefineAccess(opcodes, ".v2" + type, {Load<T, 2>, 3}, {Store<T, 2>, 3});
    DefineAccess(opcodes, ".v4" + type, {Load<T, 4>, 5}, {Store<T, 4>, 5});
  }
}

}  // namespace

void AddMemoryInstructions(Opcodes& opcodes) {
  DefineLoadsAndStores<uint8_t>(opcodes, {".b8", ".u8"});
  DefineLoadsAndStores<int8_t>(opcodes, {".s8"});
  DefineLoadsAndStores<uint16_t>(opcodes, {".b16", ".u16"});
  DefineLoadsAndStores<int16_t>(opcodes, {".s16"});
  DefineLoadsAndStores<uint32_t>(opcodes, {".b32", ".u32", ".f32"});
  DefineLoadsAndStores<int32_t>(opcodes, {".s32"});
  DefineLoadsAndStores<uint64_t>(opcodes, {".b64", ".u64", ".s64", ".f64"});
  for (const auto& [name, space] :
       {std::pair("global", Space::kGlobal), {"shared", Space::kShared}}) {
    opcodes[Cat("atom.", name, ".add.u32")] = {Atomic<std::plus<>>, 3, Flow::kNext, space};
    opcodes[Cat("atom.", name, ".or.b32")] = {Atomic<std::bit_or<>>, 3, Flow::kNext, space};
  }
  opcodes["cvta.global.u64"] = opcodes["cvta.to.global.u64"] = {MoveAddress<0>, 2};
  opcodes["cvta.shared.u64"] = {MoveAddress<kSharedWindow>, 2};
  opcodes["cvta.to.shared.u64"] = {MoveAddress<-kSharedWindow>, 2};
  opcodes["cvta.param.u64"] = {MoveAddress<kParameterWindow>, 2};
  opcodes["cvta.local.u64"] = {MoveAddress<kLocalWindow>, 2};
  opcodes["cvta.to.local.u64"] = {MoveAddress<-kLocalWindow>, 2};
  opcodes["cp.async.ca.shared.global"] = {StartCopy, 4, Flow::kNext, Space::kShared};
  opcodes["cp.async.cg.shared.global.L2::128B"] = {StartCopy, 4, Flow::kNext, Space::kShared};
  opcodes["cp.async.commit_group"] = {CommitCopies, 0};
  opcodes["cp.async.wait_group"] = {
      .execute = WaitForCopies, .operands = 1, .synchronization = "wait"};
  opcodes["ldmatrix.sync.aligned.m8n8.x4.shared.b16"] = {LoadMatrices<false>, 5, Flow::kWholeWarp,
                                                         Space::kShared};
  opcodes["ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16"] = {LoadMatrices<true>, 5,
                                                               Flow::kWholeWarp, Space::kShared};
}

}  // namespace sardine::emulator
