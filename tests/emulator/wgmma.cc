// wgmma, by "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions" in the PTX ISA.
// The warps of a warpgroup meet at each product, which orders no memory, and the last to come does
// the work of all four.
#include <cstring>

#include "base/status.h"
#include "tests/emulator/halves.h"
#include "tests/emulator/tensor_map.h"
#include "tests/emulator/tensor_sums.h"
#include "tests/emulator/warp.h"

namespace sardine::emulator {
namespace {

using Warps = std::span<Warp* const>;

constexpr int kMaxColumns = 256;

template <DType Type>
struct HalfElements {
  static constexpr int kPerWord = 2;
  static constexpr int kSumBits = 23;
  static float Of(uint32_t word, int place) { return HalfOf<Type>(word, place); }
};

struct E4m3Elements {
  static constexpr int kPerWord = 4;
  static constexpr int kSumBits = kFp8SumBits;
  static float Of(uint32_t word, int place) { return E4m3Of(word, place); }
};

// An operand's rows are A's m or B's n, and each has 32 bytes of k, in two chunks of 16.
using OperandRow = std::array<uint32_t, 8>;

// "Matrix Descriptor Format".
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start((bits & 0x3FFF) * 16),
        leading((bits >> 16 & 0x3FFF) * 16),
        stride((bits >> 32 & 0x3FFF) * 16),
        row_bytes(bits >> 62 == 0 ? 16 : 256 >> (bits >> 62)) {
    if ((bits & ~0xC0003FFF3FFF3FFF) != 0) {
      Throw("the PTX interpreter does not know a descriptor with a base offset or reserved bits");
    }
    if (row_bytes > 16 &&
        (start % (8 * row_bytes) + 32 > row_bytes || stride % (8 * row_bytes) != 0)) {
      Throw("a swizzled matrix does not start in the first row of its pattern");
    }
  }

  // "Canonical Layouts", K-major: chunk `half` of a row.
  uint32_t OfRow(uint32_t row, uint32_t half) const {
    const uint32_t along = half * (row_bytes == 16 ? leading : 16);
    return SwizzledAddress(start + row / 8 * stride + row % 8 * row_bytes + along, row_bytes);
  }

  // MN-major: the chunk that has element `k` of the rows from 8 * `eight` on.
  uint32_t OfColumn(uint32_t k, uint32_t eight) const {
    if (row_bytes == 16) return start + eight * stride + k / 8 * leading + k % 8 * 16;
    const uint32_t along =
        (16 * eight >> std::countr_zero(row_bytes)) * leading + (16 * eight & (row_bytes - 1));
    return SwizzledAddress(start + k / 8 * stride + k % 8 * row_bytes + along, row_bytes);
  }

  uint32_t start;
  uint32_t leading;
  uint32_t stride;
  uint32_t row_bytes;
};

template <typename T>
T SameInGroup(Warps group, const Operand& operand) {
  const T first = Uniform<T>(*group[0], operand, kAllLanes);
  for (const Warp* warp : group.subspan(1)) {
    if (Uniform<T>(*warp, operand, kAllLanes) != first) Throw("the threads disagree on an operand");
  }
  return first;
}

void ReadShared(Warps group, const Operand& operand, bool transposed, std::span<OperandRow> rows) {
  const Descriptor matrix(SameInGroup<uint64_t>(group, operand));
  if (transposed && matrix.row_bytes > 16 && 2 * rows.size() > matrix.row_bytes &&
      matrix.leading % (8 * matrix.row_bytes) != 0) {
    Throw("a swizzled matrix does not go on in the first row of its pattern");
  }
  SharedMemory& shared = group[0]->block().shared;
  std::array<uint32_t, 2 * kMaxColumns> all_chunks;
  const auto chunks = std::span(all_chunks).first(2 * rows.size());
  for (uint32_t i = 0; i < chunks.size(); ++i) {
    const uint32_t address =
        transposed ? matrix.OfColumn(i % 16, i / 16) : matrix.OfRow(i / 2, i % 2);
    chunks[i] = shared.Locate(address, 16).offset;
  }
  const std::byte* from = shared.ReadForWgmma(chunks, group[0]->index());
  std::byte* to = std::as_writable_bytes(rows).data();
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (!transposed) std::memcpy(to + 16 * i, from + chunks[i], 16);
    for (size_t j = 0; transposed && j < 8; ++j) {
      std::memcpy(to + (i / 16 * 8 + j) * sizeof(OperandRow) + i % 16 * 2, from + chunks[i] + 2 * j,
                  2);
    }
  }
}

// "Register Fragments": register r of lane 4 * group + place has word place + 4 * (r / 2) of the
// warp's row group + 8 * (r % 2).
void ReadRegisters(const Warp& warp, std::span<const Operand> registers, OperandRow* rows) {
  for (int r = 0; r < 4; ++r) {
    const auto words = warp.Get<uint32_t>(registers[r]);
    for (int lane = 0; lane < kLanes; ++lane)
      rows[lane / 4 + r % 2 * 8][lane % 4 + r / 2 * 4] = words[lane];
  }
}

// Sum 4 * j + i of lane 4 * group + place is at the warp's row group + 8 * (i / 2), and at column
// 8 * j + 2 * place + i % 2. Both operands are spread out so that a vector is eight lanes of a sum.
template <typename Elements>
class Product {
 public:
  explicit Product(std::span<const OperandRow> b) : eights_(static_cast<int>(b.size() / 8)) {
    for (size_t n = 0; n < b.size(); ++n) {
      const auto values = Widened(b[n]);
      for (int k = 0; k < kDepth; ++k) b_[n / 8][k][n % 2][n % 8 / 2] = values[k];
    }
  }

  // For the warp's rows from 8 * `low` on, which `a` points at.
  void AddRows(const OperandRow* a, int low, bool keeps, std::span<const Operand> sums,
               Warp& warp) const {
    Eight spread[kDepth][4];
    for (int pair = 0; pair < 4; ++pair) {
      const auto x = Widened(a[2 * pair]);
      const auto y = Widened(a[2 * pair + 1]);
      for (int k = 0; k < kDepth; ++k)
        spread[k][pair] = Eight{x[k], x[k], x[k], x[k], y[k], y[k], y[k], y[k]};
    }
    for (int j = 0; j < eights_; ++j) {
      Eight products[2][4] = {};
      for (int k = kDepth - 1; k >= 0; --k) {
        for (int odd = 0; odd < 2; ++odd) {
          const Four& four = b_[j][k][odd];
          const Eight b = {four[0], four[1], four[2], four[3], four[0], four[1], four[2], four[3]};
          for (int pair = 0; pair < 4; ++pair) products[odd][pair] += spread[k][pair] * b;
        }
      }
      for (int odd = 0; odd < 2; ++odd) {
        const Operand& sum = sums[4 * j + 2 * low + odd];
        const auto terms = std::bit_cast<Lanes<float>>(products[odd]);
        Lanes<float> values = keeps ? warp.Get<float>(sum) : Lanes<float>{};
        for (int lane = 0; lane < kLanes; ++lane) {
          values[lane] = AddTruncating<Elements::kSumBits>(values[lane], terms[lane]);
        }
        if (warp.block().wrong_sums && low + odd == 0) MakeWrong(values);
        warp.Set(sum, values, kAllLanes);
      }
    }
  }

 private:
  using Four [[gnu::vector_size(16)]] = float;
  using Eight [[gnu::vector_size(32)]] = float;
  static constexpr int kDepth = 8 * Elements::kPerWord;

  static std::array<float, kDepth> Widened(const OperandRow& row) {
    std::array<float, kDepth> values;
    for (int word = 0; word < 8; ++word) {
      for (int i = 0; i < Elements::kPerWord; ++i)
        values[Elements::kPerWord * word + i] = Elements::Of(row[word], i);
    }
    return values;
  }

  int eights_;
  Four b_[kMaxColumns / 8][kDepth][2];
};

// Gives the warpgroup if this warp is the last of it to come, and otherwise parks it.
Warps Meet(const Instruction& instruction, Warp& warp) {
  const Warps all = warp.block().warps;
  const size_t first = warp.index() / kGroupWarps * kGroupWarps;
  if (first + kGroupWarps > all.size()) Throw("the warp is not in a whole warpgroup");
  const Warps group = all.subspan(first, kGroupWarps);
  warp.Park(instruction);
  bool all_here = true;
  for (const Warp* other : group) {
    const Instruction* own = other->parked();
    all_here &= own == &instruction;
    if (other->has_exited() ||
        (own != nullptr && own != &instruction && own->name.starts_with("wgmma"))) {
      Throw("not all warps of the warpgroup take part");
    }
  }
  if (!all_here) return {};
  for (Warp* other : group) other->LetGo();
  return group;
}

// The sums, A, B, whether to keep the sums, the signs of A and B, and for 16-bit elements whether A
// (unless it is in registers) and B are transposed.
template <typename Elements>
void Wgmma(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  const auto sums = SumsOf(instruction);
  const auto registers = RegistersOfA(instruction);
  warp.wgmmas().Issue(sums, registers);
  const Warps group = Meet(instruction, warp);
  if (group.empty()) return;
  const auto rest =
      std::span(instruction.operands).subspan(sums.size() + (registers.empty() ? 1 : 4));
  const auto constant = [&](const Operand& operand) { return warp.Get<int32_t>(operand)[0]; };
  if (constant(rest[2]) != 1 || constant(rest[3]) != 1) {
    Throw("the PTX interpreter does not know negated operands");
  }
  const bool keeps = SameInGroup<uint32_t>(group, rest[1]) % 2 != 0;
  std::array<OperandRow, 16 * kGroupWarps> a;
  std::array<OperandRow, kMaxColumns> all_b;
  const auto b = std::span(all_b).first(2 * sums.size());
  if (registers.empty()) {
    ReadShared(group, instruction.operands[sums.size()], rest.size() > 4 && constant(rest[4]) != 0,
               a);
  }
  ReadShared(group, rest[0], rest.size() > 4 && constant(rest.back()) != 0, b);
  const Product<Elements> product(b);
  for (int w = 0; w < kGroupWarps; ++w) {
    if (!registers.empty()) ReadRegisters(*group[w], registers, &a[16 * w]);
    for (int low = 0; low < 2; ++low)
      product.AddRows(&a[16 * w + 8 * low], low, keeps, sums, *group[w]);
  }
  ++counters().wgmmas;
}

void FenceWgmmas(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  warp.wgmmas().Pass(instruction);
  if (!IsDropped(instruction)) warp.wgmmas().Fence();
}

void CommitWgmmas(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  warp.wgmmas().Pass(instruction);
  warp.wgmmas().Commit(warp.block().ordering.Tick());
}

void WaitForWgmmas(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  warp.wgmmas().Pass(instruction);
  if (IsDropped(instruction)) return;
  const uint32_t time = warp.wgmmas().Wait(warp.Get<uint32_t>(instruction.operands[0])[0]);
  warp.block().ordering.EndWgmmasBefore(warp.index(), time);
}

}  // namespace

void AddWgmma(Opcodes& opcodes) {
  const auto add = [&](const std::string& name, decltype(Opcode::execute) execute, int operands,
                       const char* synchronization = nullptr) {
    opcodes[Cat("wgmma.", name, " ", operands)] = {.execute = execute,
                                                   .operands = operands,
                                                   .flow = Flow::kWholeWarp,
                                                   .synchronization = synchronization,
                                                   .needs_clocks = true,
                                                   .architecture = 90};
  };
  add("fence.sync.aligned", FenceWgmmas, 0, "fence");
  add("commit_group.sync.aligned", CommitWgmmas, 0);
  add("wait_group.sync.aligned", WaitForWgmmas, 1, "wait");
  for (int n = 8; n <= kMaxColumns; n += 8) {
    const std::string name = Cat("mma_async.sync.aligned.m64n", n);
    for (const int others : {7, 9}) {
      add(name + "k16.f32.f16.f16", Wgmma<HalfElements<DType::kF16>>, n / 2 + others);
      add(name + "k16.f32.bf16.bf16", Wgmma<HalfElements<DType::kBf16>>, n / 2 + others);
    }
    for (const int others : {5, 8})
      add(name + "k32.f32.e4m3.e4m3", Wgmma<E4m3Elements>, n / 2 + others);
  }
}

}  // namespace sardine::emulator
