// cp.async.bulk, from global to shared memory. The bytes move at once, but Ordering keeps them from
// every thread that has not heard of the end of the phase that counted them. The source counts
// as a plain read, so a kernel that copies what it has written itself is not held to a proxy fence.
#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "tests/emulator/barriers.h"
#include "tests/emulator/memory_instructions.h"
#include "tests/emulator/tensor_map.h"

namespace sardine::emulator {
namespace {

void ReadForCopy(Warp& warp, int lane, uint64_t address, int64_t bytes, std::byte* into) {
  std::memcpy(into, InGlobal(warp, lane, address, bytes, GlobalRaces::Kind::kRead), bytes);
  counters().async_bytes += bytes;
}

void Deliver(Warp& warp, int lane, std::span<const std::byte> bytes, uint64_t to,
             uint32_t swizzle_bytes, uint64_t mbarrier) {
  Block& block = warp.block();
  Mbarrier& barrier = MbarrierForCopy(warp, lane, mbarrier);
  std::vector<uint32_t> chunks(bytes.size() / 16);
  for (size_t i = 0; i < chunks.size(); ++i) {
    chunks[i] = block.shared.Locate(SwizzledAddress(to + 16 * i, swizzle_bytes), 16).offset;
  }
  std::byte* shared = block.shared.WriteInBulk(chunks, warp.ThreadOf(lane), barrier.copy_agent);
  for (size_t i = 0; i < chunks.size(); ++i) std::memcpy(shared + chunks[i], &bytes[16 * i], 16);
  CountCopiedBytes(block, barrier, std::ssize(bytes));
}

// [to], [from], size, [mbarrier].
void CopyBytes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const std::vector<Operand>& operands = instruction.operands;
  const auto to = AlignedAddresses(warp, operands[0], 16, lanes);
  const auto from = AlignedAddresses(warp, operands[1], 16, lanes);
  const auto sizes = warp.Get<uint32_t>(operands[2]);
  const auto mbarriers = AlignedAddresses(warp, operands[3], 8, lanes);
  ForEachLane(lanes, [&](int lane) {
    if (sizes[lane] == 0 || sizes[lane] % 16 != 0) Throw("a bulk copy needs whole 16 bytes");
    std::vector<std::byte> bytes(warp.block().shared.Locate(to[lane], sizes[lane]).bytes);
    ReadForCopy(warp, lane, from[lane], sizes[lane], bytes.data());
    Deliver(warp, lane, bytes, to[lane], 16, mbarriers[lane]);
  });
}

// One in global memory would need a fence, which is not modelled.
TiledMap MapAt(const Block& block, uint64_t address) {
  const uint64_t offset = address - kParameterWindow;
  if (offset > block.parameters.size() || offset + sizeof(TiledMap) > block.parameters.size()) {
    Throw("a tensor map is not in a __grid_constant__ parameter");
  }
  TiledMap map;
  std::memcpy(&map, &block.parameters[offset], sizeof map);
  if (map.magic != TiledMap::kMagic) Throw("a tensor map was not made by the driver");
  return map;
}

using Places = std::array<int64_t, TiledMap::kMaxRank>;

// The box's elements with no gaps, the innermost axis running fastest. Those outside are zeros.
std::vector<std::byte> ReadBox(Warp& warp, int lane, const TiledMap& map, const Places& start) {
  const int64_t element = map.strides[0];
  if (start[0] * element % 16 != 0) Throw("a box does not start at a multiple of 16 bytes");
  const int64_t rows = int64_t{map.box[1]} * map.box[2] * map.box[3] * map.box[4];
  const int64_t row_bytes = map.box[0] * element;
  if (rows * row_bytes > 256 << 10) Throw("a box is larger than shared memory");
  std::vector<std::byte> bytes(rows * row_bytes);
  const int64_t first = std::max<int64_t>(start[0], 0);
  const int64_t end = std::min(start[0] + map.box[0], map.sizes[0]);
  for (int64_t row = 0; row < rows && first < end; ++row) {
    uint64_t address = map.address + first * element;
    bool inside = true;
    for (int64_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const int64_t place = start[axis] + rest % map.box[axis];
      inside &= place >= 0 && place < map.sizes[axis];
      address += static_cast<uint64_t>(place) * map.strides[axis];
    }
    if (!inside) continue;
    ReadForCopy(warp, lane, address, (end - first) * element,
                &bytes[row * row_bytes + (first - start[0]) * element]);
  }
  return bytes;
}

// [to], [map, {places}], [mbarrier].
void CopyBox(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const std::vector<Operand>& operands = instruction.operands;
  const auto to = AlignedAddresses(warp, operands[0], 128, lanes);
  const auto maps = AlignedAddresses(warp, operands[1], 64, lanes);
  const auto mbarriers = AlignedAddresses(warp, operands.back(), 8, lanes);
  ForEachLane(lanes, [&](int lane) {
    const TiledMap map = MapAt(warp.block(), maps[lane]);
    if (map.rank + 3 != std::ssize(operands)) Throw("the tensor map has another number of axes");
    Places start = {};
    for (int i = 0; i < map.rank; ++i) start[i] = warp.Get<int32_t>(operands[2 + i])[lane];
    Deliver(warp, lane, ReadBox(warp, lane, map, start), to[lane], map.swizzle_bytes,
            mbarriers[lane]);
  });
}

void PrefetchMap(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const auto maps = AlignedAddresses(warp, instruction.operands[0], 64, lanes);
  ForEachLane(lanes, [&](int lane) { MapAt(warp.block(), maps[lane]); });
}

}  // namespace

void AddBulkCopies(Opcodes& opcodes) {
  const auto add = [&](const std::string& name, decltype(Opcode::execute) execute, int operands) {
    opcodes[name] = {
        .execute = execute, .operands = operands, .needs_clocks = true, .architecture = 90};
  };
  add("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", CopyBytes, 4);
  for (int rank = 1; rank <= TiledMap::kMaxRank; ++rank) {
    add(Cat("cp.async.bulk.tensor.", rank,
            "d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"),
        CopyBox, 3 + rank);
  }
  add("prefetch.tensormap", PrefetchMap, 1);
}

}  // namespace sardine::emulator
