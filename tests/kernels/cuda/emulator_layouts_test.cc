// Where the interpreter looks for the operands of wgmma, of FP8's mma and of bulk copies. It
// follows the PTX manual's formulas, and this holds it to the layouts that CUTLASS gives for the
// same instructions, in cute/atom/mma_traits_sm90_gmma.hpp and mma_traits_sm89.hpp.
#include <cuda_fp8.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/str_join.h"
#include "tests/emulator/halves.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/hopper_rig.h"

namespace sardine::kernels::gpu {
namespace {

// One mode of a CuTe layout: the digits of an index, the lowest first, each times its stride.
struct CuteMode {
  std::vector<int> shape;
  std::vector<int> strides;

  int operator()(int index) const {
    int offset = 0;
    for (size_t i = 0; i < shape.size(); index /= shape[i++])
      offset += index % shape[i] * strides[i];
    return offset;
  }
};

struct CuteLayout {
  CuteMode first;
  CuteMode second;

  int operator()(int i, int j) const { return first(i) + second(j); }
};

// Swizzle<bits, 4, 3>.
int CuteSwizzle(int bits, int address) { return address ^ (address & ((1 << bits) - 1) << 7) >> 3; }

// Small integers, which every type holds, and whose sums are exact.
struct SmallMatrix {
  SmallMatrix(std::string_view type, int rows, std::mt19937& random)
      : type(type), bytes(type == "e4m3" ? 1 : 2), rows(rows), values(rows * 32 / bytes) {
    for (int& value : values) value = static_cast<int>(random() % 15) - 7;
  }

  // Element `index`, in the order of columns.
  void Put(int index, std::byte* to) const {
    const auto value = static_cast<float>(values[index]);
    const uint32_t bits = bytes == 1      ? __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3)
                          : type == "f16" ? emulator::PairOf<DType::kF16>(value, 0)
                                          : emulator::PairOf<DType::kBf16>(value, 0);
    std::memcpy(to, &bits, bytes);
  }

  // Each thread's registers, one thread after another.
  void PutFragments(const CuteLayout& layout, int threads, std::byte* to) const {
    const int each = static_cast<int>(values.size()) / threads;
    for (int i = 0; i < threads * each; ++i) Put(layout(i / each, i % each), to + i * bytes);
  }

  // Lays it out at `start` from the beginning of shared memory, and gives its descriptor.
  uint64_t PutTile(int swizzle_bits, bool transposed, int start, std::byte* shared) const {
    const int t = 16 / bytes;
    const int w = 1 << swizzle_bits;
    const bool spans = swizzle_bits > 0 && transposed;
    // With gaps, so that no stride can be guessed.
    const int sbo = swizzle_bits == 0 ? 144 : 128 * w * (transposed ? 2 : 1);
    const int lbo = spans ? 3 * 128 * w : 32 * sbo + 16;
    const int s = sbo / bytes;
    const int l = lbo / bytes;
    const CuteLayout layout =
        transposed
            ? CuteLayout{{{t, w, 32}, {1, t, spans ? l : s}}, {{8, 2}, {w * t, spans ? s : l}}}
            : CuteLayout{{{8, 32}, {w * t, s}}, {{t, 2}, {1, swizzle_bits == 0 ? l : t}}};
    for (int i = 0; i < std::ssize(values); ++i) {
      Put(i, shared + CuteSwizzle(swizzle_bits, start + layout(i % rows, i / rows) * bytes));
    }
    const uint64_t mode = swizzle_bits == 0 ? 0 : 4 - swizzle_bits;
    return mode << 62 | static_cast<uint64_t>(sbo / 16) << 32 | lbo / 16 % (1 << 14) << 16 |
           (1024 + start) / 16;
  }

  // Element `index` of this times the transpose of `b`, in the order of columns.
  float Times(const SmallMatrix& b, int index) const {
    int sum = 0;
    for (int k = 0; k < 32 / bytes; ++k)
      sum += values[k * rows + index % rows] * b.values[k * b.rows + index / rows];
    return static_cast<float>(sum);
  }

  std::string_view type;
  int bytes;
  int rows;
  std::vector<int> values;
};

std::string SumNames(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return "{%f" + absl::StrJoin(numbers, ", %f") + "}";
}

struct WgmmaCase {
  std::string_view type;
  int n;
  int swizzle_bits;
  bool transposed;
  bool a_in_registers;
};

// The product is made twice, first with nothing kept.
void CheckWgmma(const WgmmaCase& one, std::mt19937& random) {
  constexpr int kFragments = HopperRig::kTileBytes;
  constexpr int kSums = 32768;  // In words.
  const bool fp8 = one.type == "e4m3";
  const SmallMatrix a(one.type, 64, random);
  const SmallMatrix b(one.type, one.n, random);
  HopperRig rig;
  std::byte* image = std::as_writable_bytes(rig.words).data();
  const int along = one.swizzle_bits > 1 && !one.transposed ? 32 : 0;  // A later k of the tile.
  const auto a_bits = a.PutTile(one.swizzle_bits, one.transposed, along, image);
  const auto b_bits = b.PutTile(one.swizzle_bits, one.transposed, (32 << 10) + along, image);
  a.PutFragments(fp8 ? CuteLayout{{{4, 8, 4}, {256, 1, 16}}, {{4, 2, 2}, {64, 8, 1024}}}
                     : CuteLayout{{{4, 8, 4}, {128, 1, 16}}, {{2, 2, 2}, {64, 8, 512}}},
                 128, image + kFragments);
  const std::string flag = fp8 ? "" : one.transposed ? ", 1" : ", 0";
  std::string body =
      Cat(HopperRig::CopyingWords(HopperRig::kTileBytes),
          "mad.wide.u32 %d0, %thread, 16, %words; ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%d0+",
          kFragments, "]; wgmma.fence.sync.aligned;");
  for (const int keeps : {0, 1}) {
    body += Cat("wgmma.mma_async.sync.aligned.m64n", one.n, fp8 ? "k32" : "k16", ".f32.", one.type,
                ".", one.type, " ", SumNames(one.n / 2), ", ",
                one.a_in_registers ? "{%r0, %r1, %r2, %r3}" : Cat(a_bits), ", ", b_bits, ", ",
                keeps, ", 1, 1", one.a_in_registers ? "" : flag, flag, ";");
  }
  body += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;";
  for (int i = 0; i < one.n / 2; ++i)
    body += Cat("st.global.f32 [%own+", 4 * (kSums + 128 * i), "], %f", i, ";");
  ASSERT_EQ(rig.Run(body), "OK");
  const CuteLayout c = {{{4, 8, 4}, {128, 1, 16}}, {{2, 2, one.n / 8}, {64, 8, 512}}};
  for (int i = 0; i < 64 * one.n; ++i) {
    ASSERT_EQ(std::bit_cast<float>(rig.words[kSums + i]), 2 * a.Times(b, c(i % 128, i / 128))) << i;
  }
}

TEST_F(Emulated, WgmmaHasCutlassLayouts) {
  std::mt19937 random(1);
  for (const std::string_view type : {"bf16", "f16", "e4m3"}) {
    for (const int n : {8, 24, 256}) {
      for (int form = 0; form < (type == "e4m3" ? 8 : 16); ++form) {
        SCOPED_TRACE(Cat(type, " n", n, " form ", form));
        CheckWgmma({type, n, form % 4, form >= 8, form / 4 % 2 == 1}, random);
      }
    }
  }
}

TEST_F(Emulated, Fp8MmaHasCutlassLayouts) {
  std::mt19937 random(2);
  const SmallMatrix a("e4m3", 16, random);
  const SmallMatrix b("e4m3", 8, random);
  HopperRig rig;
  std::byte* image = std::as_writable_bytes(rig.words).data();
  a.PutFragments({{{4, 8}, {64, 1}}, {{4, 2, 2}, {16, 8, 256}}}, 32, image);
  b.PutFragments({{{4, 8}, {32, 1}}, {{4, 2}, {8, 128}}}, 32, image + 512);
  ASSERT_EQ(rig.Run(R"(
    mad.wide.u32 %d0, %lane, 16, %words; ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%d0];
    mad.wide.u32 %d1, %lane, 8, %words; ld.global.v2.u32 {%r4, %r5}, [%d1+512];
    mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32
        {%f0, %f1, %f2, %f3}, {%r0, %r1, %r2, %r3}, {%r4, %r5}, {0, 0, 0, 0};
    st.global.v4.f32 [%d0], {%f0, %f1, %f2, %f3};)",
                    32),
            "OK");
  const CuteLayout c = {{{4, 8}, {32, 1}}, {{2, 2}, {16, 8}}};
  for (int i = 0; i < 128; ++i)
    EXPECT_EQ(std::bit_cast<float>(rig.words[i]), a.Times(b, c(i / 4, i % 4))) << i;
}

TEST_F(Emulated, Fp8SumsKeepThirteenBits) {
  HopperRig rig;
  std::ranges::fill(rig.words, 0);
  ASSERT_EQ(rig.Run(HopperRig::CopyingWords(256) + R"(
    mov.f32 %f0, 0f3FFFFFFF; mov.b32 %r0, 0; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3
        {%f0, %f1, %f2, %f3}, {%r0, %r0, %r0, %r0}, 0x80040, 1, 1, 1;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; st.global.f32 [%own], %f0;)"),
            "OK");
  EXPECT_EQ(rig.words[77], 0x3FFFFC00);
}

TEST(Halves, E4m3AgreesWithCudasHeader) {
  for (uint32_t bits = 0; bits < 256; ++bits) {
    const __half_raw half = __nv_cvt_fp8_to_halfraw(bits, __NV_E4M3);
    const float want = emulator::HalfOf<DType::kF16>(half.x, 0);
    const float got = emulator::E4m3Of(bits << 16 | 0x11002233, 2);
    ASSERT_TRUE(std::isnan(want) ? std::isnan(got) : got == want) << bits;
  }
  for (uint32_t high = 0; high < 1 << 16; ++high) {
    for (const uint32_t low : {0, 1, 0xFFFF}) {
      const auto x = std::bit_cast<float>(high << 16 | low);
      ASSERT_EQ(emulator::NearestE4m3(x), __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3)) << x;
    }
  }
}

// Each word of the array holds its own number plus one. The box hangs over its edges, and lands on
// any line of 128 bytes.
TEST_F(Emulated, ABoxIsCopiedWithItsSwizzleAndZerosOutside) {
  std::mt19937 random(3);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < 200; ++trial) {
    const int bits = trial % 4;
    const int width = bits == 0 ? 4 + 4 * below(5) : 4 << bits;
    const std::array<TensorAxis, 3> axes = {
        {{1 + below(40), 0, width}, {1 + below(12), 176, 1 + below(9)}, {3, 4096, 2}}};
    const std::array start = {4 * below(10) - 8, below(12) - 2, below(4) - 1};
    const int to = 128 * below(8);
    const int count = width * axes[1].box * 2;
    HopperRig rig;
    std::iota(rig.words.begin(), rig.words.begin() + 4096, 1);
    rig.map = MakeTensorMap(rig.device, 4, axes, Swizzle{16 << bits}).value();
    std::string body = HopperRig::Copying(
        4 * count, Cat("cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::"
                       "bytes [%shared+",
                       to, "], [%map, {", absl::StrJoin(start, ", "), "}], [%bar];"));
    std::vector<uint32_t> want;
    for (int i = 0; i < count; ++i) {
      const std::array at = {start[0] + i % width, start[1] + i / width % axes[1].box,
                             start[2] + i / width / axes[1].box};
      const bool inside = std::ranges::equal(
          at, axes, [](int x, TensorAxis axis) { return x >= 0 && x < axis.size; });
      want.push_back(inside ? 1 + at[0] + 44 * at[1] + 1024 * at[2] : 0);
      body += Cat("ld.shared.u32 %r0, [tile+", CuteSwizzle(bits, to + 4 * i),
                  "]; st.global.u32 [%words+", 4 * (4096 + i), "], %r0;");
    }
    ASSERT_EQ(rig.Run(body, 32), "OK") << trial;
    ASSERT_THAT(want, testing::ElementsAreArray(&rig.words[4096], count)) << trial;
    EXPECT_EQ(emulator::counters().async_bytes, 4 * (count - std::ranges::count(want, 0)));
  }
}

TEST_F(Emulated, TensorMapsHaveTheDriversLimits) {
  const HopperRig rig;
  const auto* data = static_cast<const std::byte*>(rig.device);
  const auto makes = [&](int offset, TensorAxis inner, TensorAxis outer,
                         Swizzle swizzle = Swizzle::k128) {
    return MakeTensorMap(data + offset, 2, std::array{inner, outer}, swizzle).ok();
  };
  EXPECT_TRUE(makes(16, {7, 0, 64}, {int64_t{1} << 32, 16, 256}));
  EXPECT_FALSE(makes(8, {7, 0, 64}, {9, 16, 8}));
  EXPECT_FALSE(makes(0, {7, 0, 72}, {9, 16, 8}));
  EXPECT_FALSE(makes(0, {7, 0, 12}, {9, 16, 8}, Swizzle::kNone));
  EXPECT_FALSE(makes(0, {7, 0, 64}, {0, 16, 8}));
  EXPECT_FALSE(makes(0, {7, 0, 64}, {9, 24, 8}));
  EXPECT_FALSE(makes(0, {7, 0, 64}, {9, 16, 257}));
  EXPECT_EQ(BytesToEndOfAllocation(data + 100).value(), 4 * HopperRig::kWords - 100);
  EXPECT_FALSE(BytesToEndOfAllocation(data + 4 * HopperRig::kWords).ok());
}

}  // namespace
}  // namespace sardine::kernels::gpu
