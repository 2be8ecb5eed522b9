// The layouts are those of the PTX ISA. Throughout, lane 4g + t has group g and place t.
#include "tests/emulator/instructions.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "kernels/base/status.h"
#include "tests/emulator/block.h"
#include "tests/emulator/global_memory.h"

namespace sardine::emulator {
namespace {

using Kind = GlobalRaces::Kind;
using Lanes = std::array<void*, kLanes>;

int Running() { return static_cast<int>(threadIdx.x); }

void CheckAligned(const void* address, size_t alignment) {
  if ((reinterpret_cast<uintptr_t>(address) & (alignment - 1)) == 0) return;
  throw Fault{Cat("an address is not aligned to ", alignment, " bytes")};
}

SharedMemory::Access OwnAccess(const void* address, size_t bytes) {
  Block& block = Block::Get();
  const SharedMemory::Access access = block.shared().Locate(address, bytes);
  if (settings().count_bank_conflicts) block.thread().accesses.push_back(access);
  return access;
}

bool Dropped(const char* what, Site site) {
  if (!settings().list_synchronizations && settings().dropped.empty()) return false;
  const char* slash = std::strrchr(site.file, '/');
  const std::string name =
      Cat(what, " at ", slash == nullptr ? site.file : slash + 1, ":", site.line);
  counters().synchronizations.insert(name);
  return name == settings().dropped;
}

void CheckWholeWarp(uint32_t lanes) { SARDINE_CHECK(lanes == 0xFFFFFFFF); }

struct Exchange {
  uint32_t given = 0;
  int distance = 0;
  uint32_t got = 0;
};

void ShuffleAll(const Lanes& lanes, int /*first_thread*/) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& own = *static_cast<Exchange*>(lanes[lane]);
    own.got = static_cast<Exchange*>(lanes.at(lane ^ own.distance))->given;
  }
}

void VoteAll(const Lanes& lanes, int /*first_thread*/) {
  uint32_t any = 0;
  for (void* lane : lanes) any |= static_cast<Exchange*>(lane)->given;
  for (void* lane : lanes) static_cast<Exchange*>(lane)->got = any;
}

struct MatrixRow {
  const std::byte* address = nullptr;
  std::array<uint32_t, 4> got = {};
};

template <bool Transposed>
void LoadAll(const Lanes& lanes, int /*first_thread*/) {
  constexpr int kWholeWarp = kMaxThreads;  // A reader that is no writer.
  SharedMemory& shared = Block::Get().shared();
  const bool wrong = settings().wrong_swizzle;
  for (int q = 0; q < 4; ++q) {
    std::array<SharedMemory::Access, 8> rows;
    uint16_t matrix[8][8];
    for (int r = 0; r < 8; ++r) {
      const std::byte* address = static_cast<MatrixRow*>(lanes[8 * q + r])->address;
      CheckAligned(address, 16);
      rows[r] = shared.Locate(address, 16);
      if (wrong) rows[r].offset ^= r % 2 * 16;
      std::memcpy(matrix[r], shared.Read(rows[r], kWholeWarp), 16);
    }
    if (settings().count_bank_conflicts) counters().bank_conflicts += SharedMemory::Conflicts(rows);
    for (int lane = 0; lane < kLanes; ++lane) {
      const int g = lane / 4;
      const int t = lane % 4;
      const uint32_t low = Transposed ? matrix[2 * t][g] : matrix[g][2 * t];
      const uint32_t high = Transposed ? matrix[2 * t + 1][g] : matrix[g][2 * t + 1];
      static_cast<MatrixRow*>(lanes[lane])->got[q] = low | high << 16;
    }
  }
}

template <DType Type>
const std::vector<float>& EveryValue() {
  static const std::vector<float> table = [] {
    std::vector<uint16_t> bits(1 << 16);
    std::iota(bits.begin(), bits.end(), 0);
    std::vector<float> values(bits.size());
    Widen(Type, bits.data(), std::ssize(bits), values.data());
    return values;
  }();
  return table;
}

// The ISA does not say how the sum is rounded. Real tensor cores have been measured to truncate,
// which loses more than rounding does, so this truncates too.
float AddTruncating(float a, float b) {
  constexpr uint64_t kBitsOfAFloat = ~uint64_t{0} << 29;
  const double sum = static_cast<double>(a) + b;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & kBitsOfAFloat));
}

template <DType Type>
void MultiplyAll(const Lanes& lanes, int /*first_thread*/) {
  const float* widen = EveryValue<Type>().data();
  float a[16][16];  // [k][m]
  float b[8][16];   // [n][k]
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<MmaOperands*>(lanes[lane]);
    const int g = lane / 4;
    const int t = lane % 4;
    for (int r = 0; r < 4; ++r) {
      a[2 * t + r / 2 * 8][g + r % 2 * 8] = widen[own.a[r] & 0xFFFF];
      a[2 * t + r / 2 * 8 + 1][g + r % 2 * 8] = widen[own.a[r] >> 16];
    }
    for (int r = 0; r < 2; ++r) {
      b[g][2 * t + r * 8] = widen[own.b[r] & 0xFFFF];
      b[g][2 * t + r * 8 + 1] = widen[own.b[r] >> 16];
    }
  }
  for (int n = 0; n < 8; ++n) {
    float sums[16] = {};
    for (int k = 0; k < 16; ++k) {
      for (int m = 0; m < 16; ++m) sums[m] += a[k][m] * b[n][k];
    }
    for (int m = 0; m < 16; ++m) {
      float& c = static_cast<MmaOperands*>(lanes[m % 8 * 4 + n / 2])->c[m / 8 * 2 + n % 2];
      c = AddTruncating(c, sums[m]);
    }
  }
  ++counters().mmas;
}

}  // namespace

// NOLINTNEXTLINE(performance-no-int-to-ptr)
std::byte* SharedBase() { return reinterpret_cast<std::byte*>(kDeviceBit); }

const void* Readable(const void* address, size_t bytes, size_t alignment) {
  CheckAligned(address, alignment);
  if (!IsShared(address)) return Block::Get().Global(address, bytes, Kind::kRead);
  return Block::Get().shared().Read(OwnAccess(address, bytes), Running());
}

void* Writable(void* address, size_t bytes, size_t alignment) {
  CheckAligned(address, alignment);
  if (!IsShared(address)) return Block::Get().Global(address, bytes, Kind::kWrite);
  return Block::Get().shared().Write(OwnAccess(address, bytes), Running());
}

int& AtomicWord(int* address) {
  CheckAligned(address, sizeof(int));
  return *reinterpret_cast<int*>(IsShared(address)
                                     ? Block::Get().shared().Atomic(OwnAccess(address, sizeof(int)))
                                     : Block::Get().Global(address, sizeof(int), Kind::kAtomic));
}

void Barrier(Site site) {
  if (!Dropped("barrier", site)) Block::Get().Meet(nullptr, nullptr, site);
}

void CopyAsync(void* shared, const void* global, int bytes, bool valid) {
  CheckAligned(shared, bytes);
  CheckAligned(global, bytes);
  Block& block = Block::Get();
  Block::Copy copy = {.to = OwnAccess(shared, bytes), .group = block.thread().groups};
  if (valid || settings().unguarded_copies) {
    copy.from = block.Global(global, bytes, Kind::kRead);
    counters().async_bytes += bytes;
  }
  block.shared().StartCopy(copy.to, Running());
  block.thread().copies.push_back(copy);
}

void CommitCopies() { ++Block::Get().thread().groups; }

// A copy lands at the last moment that the ISA allows.
void WaitForCopies(int pending, Site site) {
  if (Dropped("wait", site)) return;
  Block& block = Block::Get();
  std::vector<Block::Copy>& copies = block.thread().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < block.thread().groups - pending; ++copy) {
    block.shared().EndCopy(copy->to, Running(), copy->from);
  }
  copies.erase(copies.begin(), copy);
}

uint32_t ShuffleXor(uint32_t lanes, uint32_t value, int distance, Site site) {
  CheckWholeWarp(lanes);
  Exchange exchange = {value, distance};
  Block::Get().Meet(ShuffleAll, &exchange, site);
  return exchange.got;
}

bool AnyLane(uint32_t lanes, bool value, Site site) {
  CheckWholeWarp(lanes);
  Exchange exchange = {value ? 1U : 0U};
  Block::Get().Meet(VoteAll, &exchange, site);
  return exchange.got != 0;
}

std::array<uint32_t, 4> LoadMatrices(const void* row, bool transposed, Site site) {
  MatrixRow own = {static_cast<const std::byte*>(row)};
  Block::Get().Meet(transposed ? LoadAll<true> : LoadAll<false>, &own, site);
  return own.got;
}

void Mma(DType dtype, MmaOperands operands, Site site) {
  Block::Get().Meet(dtype == DType::kBf16 ? MultiplyAll<DType::kBf16> : MultiplyAll<DType::kF16>,
                    &operands, site);
}

float WidenF16(uint16_t bits) { return EveryValue<DType::kF16>()[bits]; }

}  // namespace sardine::emulator
