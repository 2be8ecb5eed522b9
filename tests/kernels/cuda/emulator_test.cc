// The interpreter: its instructions against the PTX ISA, and each rule that it holds kernels to.
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "tests/emulator/halves.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/ptx_rig.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Words = std::vector<uint32_t>;

// Runs a kernel on a fresh device, and gives the error or "OK".
std::string Outcome(std::string_view body, int threads = 64, int blocks = 1) {
  const emulator::Settings settings = emulator::settings();
  emulator::Reset();
  emulator::settings() = settings;
  Words words;
  return ErrorOf(Rig().Run(body, words, threads, blocks));
}

Words After(std::string_view body, Words words = {}, int threads = 32, int blocks = 1) {
  EXPECT_OK(Rig().Run(body, words, threads, blocks)) << body;
  return words;
}

// Where a kernel's results would hide a mistake: at the edges of each instruction's range.
TEST_F(Emulated, ArithmeticFollowsTheIsaAtItsEdges) {
  const std::vector<std::pair<std::string, uint32_t>> cases = {
      {"shl.b32 %r0, 1, 32;", 0},
      {"shr.s32 %r0, -8, 40;", ~0U},
      {"shr.u32 %r0, -8, 40;", 0},
      {"div.s32 %r0, -7, 2;", -3U},
      {"rem.s32 %r0, -7, 2;", -1U},
      {"mul.hi.s32 %r0, -2, 3;", ~0U},
      {"mul.hi.u32 %r0, -2, 3;", 2},
      {"mul.wide.s32 %d0, -2, 3; mov.b64 {%r1, %r0}, %d0;", ~0U},
      {"mov.b64 %d0, {5, 7}; shr.u64 %d0, %d0, 32; cvt.u32.u64 %r0, %d0;", 7},
      {"cvt.s32.s8 %r0, 0x180;", -128U},
      {"cvt.rn.f32.s16 %r0, 0x1FFFE;", 0xC0000000},
      {"bfi.b32 %r0, 0xFFF, 0x11111111, 28, 8;", 0xF1111111},
      {"prmt.b32 %r0, 0x03820100, 0x07060504, 0x7A20;", 0x07FF8200},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
      {"dp2a.lo.u32.u32 %r0, 0x00020003, 0x09090507, 100;", 131},
      {"copysign.f32 %r0, 0fBF800000, 0f40000000;", 0xC0000000},
      {"max.f32 %r0, 0f7FC00000, 0fBF800000;", 0xBF800000},
      {"max.f32 %r0, 0f80000000, 0f00000000;", 0},
      {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
      {"mul.rn.f32 %r0, 0f7F800000, 0f00000000;", 0x7FFFFFFF},
      {"fma.rm.f32 %r0, 0f8D800000, 0f0D800000, 0f3F800000;", 0x3F7FFFFF},
      {"ex2.approx.ftz.f32 %r0, 0fC2FE0000;", 0},
      {"div.approx.f32 %r0, 0f7E000000, 0f7F000000;", 0},
      {"cvt.sat.f32.f32 %r0, 0f7FC00000;", 0},
      {"cvt.rzi.u32.f32 %r0, 0f7F800000;", ~0U},
      {"cvt.rni.s32.f32 %r0, 0fC0200000;", -2U},
      {"cvt.rn.f16x2.f32 %r0, 0f3F800000, 0f47800000;", 0x3C007C00},
      {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p0;", 2},
      {"setp.ltu.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p0;", 1},
      {"mov.u32 %r0, 1; mov.pred %p0, 0; not.pred %p1, %p0; @!%p1 mov.u32 %r0, 2;", 1},
      {"ld.local.u32 %r0, [stack+28];", ~0U},
      {"st.local.u8 [stack], 0x80; mov.u64 %d0, stack; cvta.local.u64 %d0, %d0; ld.s8 %r0, [%d0];",
       -128U},
  };
  for (const auto& [body, want] : cases) {
    EXPECT_EQ(After(body + "st.global.u32 [%own], %r0;")[5], want) << body;
  }
}

TEST(Halves, EveryF16IsWidenedExactly) {
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    float want = 0;
    Widen(DType::kF16, &bits, 1, &want);
    const float got = emulator::HalfOf<DType::kF16>(bits << 16 | 0x1234, 1);
    ASSERT_TRUE(std::isnan(want) ? std::isnan(got) : got == want) << bits;
  }
}

// Where each lane's elements lie is found by multiplying with a matrix that moves one.
TEST_F(Emulated, MmaHasTheLayoutOfTheIsa) {
  constexpr uint32_t kOne = 0x3F80;
  constexpr std::string_view kBody = R"(
    mad.wide.u32 %d0, %lane, 32, %words;
    ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%d0]; ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%d0+16];
    mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
        {%f0, %f1, %f2, %f3}, {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r6, %r6, %r6, %r6};
    st.global.v4.f32 [%d0], {%f0, %f1, %f2, %f3}; st.global.v2.u32 [%d0+16], {0, 0};)";
  // Lane 5's A is at (1,2) (1,3) (9,2) (9,3) (1,10) (1,11) (9,10) (9,11), and its B at (2,1) (3,1)
  // (10,1) (11,1). Its C is at (1,2) (1,3) (9,2) (9,3), so column 1 is lane 4's second and fourth.
  constexpr std::array kAColumns = {2, 3, 2, 3, 10, 11, 10, 11};
  constexpr std::array kARows = {1, 1, 9, 9, 1, 1, 9, 9};
  constexpr std::array kBRows = {2, 3, 10, 11};
  for (int a = 0; a < 8; ++a) {
    for (int b = 0; b < 4; ++b) {
      Words given(Rig::kWords);
      Words want(Rig::kWords);
      given[5 * 8 + a / 2] = kOne << a % 2 * 16;
      given[5 * 8 + 4 + b / 2] = kOne << b % 2 * 16;
      if (kAColumns[a] == kBRows[b]) want[4 * 8 + (kARows[a] == 1 ? 1 : 3)] = kOne << 16;
      EXPECT_EQ(After(kBody, given), want) << a << " by " << b;
    }
  }
}

// Element (row, column) of a tile of 16 by 16 holds 100 * row + column.
TEST_F(Emulated, LdmatrixGivesLane30TheOperandsOfTheIsa) {
  Words tile(128);
  for (uint32_t i = 0; i < 128; ++i) tile[i] = (100 * (i / 8) + i % 8 * 2) * 0x10001 + 0x10000;
  const auto of_lane_30 = [&](std::string_view modifier) {
    const Words words = After(Cat(R"(
      mad.wide.u32 %d0, %lane, 16, %words; mad.lo.u32 %r4, %lane, 16, %shared;
      cp.async.ca.shared.global [%r4], [%d0], 16, 16; cp.async.commit_group; cp.async.wait_group 0;
      bar.sync 0;
      rem.u32 %r5, %lane, 16; div.u32 %r6, %lane, 16;
      mad.lo.u32 %r5, %r5, 32, %shared; mad.lo.u32 %r5, %r6, 16, %r5;
      ldmatrix.sync.aligned.m8n8.x4)",
                                  modifier, R"(.shared.b16 {%r0, %r1, %r2, %r3}, [%r5];
      st.global.v4.u32 [%d0], {%r0, %r1, %r2, %r3};)"),
                              tile);
    return std::bit_cast<std::array<uint16_t, 8>>(
        std::array{words[120], words[121], words[122], words[123]});
  };
  EXPECT_THAT(of_lane_30(""), ElementsAre(704, 705, 1504, 1505, 712, 713, 1512, 1513));
  EXPECT_THAT(of_lane_30(".trans"), ElementsAre(407, 507, 1207, 1307, 415, 515, 1215, 1315));
}

// Each lane loops as often as its number, and the odd ones then detour past the kernel's end.
TEST_F(Emulated, LanesThatPartMeetAgainAtTheNextShuffle) {
  const Words words = After(R"(
           mov.u32 %r0, 0;
    again: setp.lt.u32 %p0, %r0, %lane; @%p0 add.u32 %r0, %r0, 1; @%p0 bra again;
           and.b32 %r1, %lane, 1; setp.eq.u32 %p1, %r1, 1; @%p1 bra aside;
    back:  shfl.sync.bfly.b32 %r2|%p2, %r0, 3, 31, -1; st.global.u32 [%own], %r2; ret;
    aside: add.u32 %r0, %r0, 100; bra back;)");
  for (uint32_t lane = 0; lane < 32; ++lane) {
    EXPECT_EQ(words[lane], (lane ^ 3) + (lane ^ 3) % 2 * 100) << lane;
  }
}

// A limit of 0x181F cuts the warp into segments of 8.
TEST_F(Emulated, ShufflesAndVotesFollowTheIsa) {
  const auto lanes_9_and_15 = [](std::string_view body) {
    const Words words =
        After(Cat("setp.lt.u32 %p1, %lane, 3;", body, "st.global.u32 [%own], %r0;"));
    return std::pair<int, int>(words[9], words[15]);
  };
  EXPECT_EQ(lanes_9_and_15("shfl.sync.up.b32 %r0|%p0, %lane, 2, 0x1800, -1;"), std::pair(9, 13));
  EXPECT_EQ(lanes_9_and_15("shfl.sync.down.b32 %r0|%p0, %lane, 2, 0x181F, -1;"), std::pair(11, 15));
  EXPECT_EQ(lanes_9_and_15("shfl.sync.idx.b32 %r0|%p0, %lane, 18, 0x181F, -1;"), std::pair(10, 10));
  EXPECT_EQ(lanes_9_and_15("vote.sync.ballot.b32 %r0, %p1, -1;"), std::pair(7, 7));
  EXPECT_EQ(lanes_9_and_15("vote.sync.all.pred %r0, %p1, -1;"), std::pair(0, 0));
}

TEST_F(Emulated, ThreadsThatHaveExitedLeaveTheBarrier) {
  EXPECT_EQ(Outcome("setp.gt.u32 %p0, %thread, 9; @%p0 ret; bar.sync 0;"), "OK");
}

TEST_F(Emulated, AWaitCoversOnlyItsOwnGroupsAndItsOwnThread) {
  const auto reading = [](int offset, std::string_view barrier) {
    return Outcome(Cat(R"(
      cp.async.ca.shared.global [%own_shared], [%own], 4, 4; cp.async.commit_group;
      cp.async.ca.shared.global [%own_shared+128], [%own], 4, 0; cp.async.commit_group;
      cp.async.wait_group 1;)",
                       barrier, "setp.eq.u32 %p0, %lane, 1; @%p0 ld.shared.u32 %r0, [%own_shared+",
                       offset, "];"),
                   32);
  };
  EXPECT_EQ(reading(0, ""), "OK");
  EXPECT_EQ(reading(4, "bar.sync 0;"), "OK");
  EXPECT_THAT(reading(4, ""), HasSubstr("a race"));
  EXPECT_THAT(reading(128, "bar.sync 0;"), HasSubstr("before the wait"));
}

TEST_F(Emulated, ACopyIsPaddedWithZerosAndAnEmptyOneReadsNothing) {
  const Words words = After(R"(
    cp.async.ca.shared.global [%own_shared], [%own], 4, 3;
    cp.async.ca.shared.global [%own_shared+128], [%own+4096], 4, 0;
    cp.async.commit_group; cp.async.wait_group 0;
    ld.shared.u32 %r0, [%own_shared]; ld.shared.u32 %r1, [%own_shared+128];
    st.global.u32 [%own], %r0; st.global.u32 [%own+128], %r1;)",
                            Words(Rig::kWords, 0x11223344));
  EXPECT_EQ(words[7], 0x00223344);
  EXPECT_EQ(words[32 + 7], 0);
}

TEST_F(Emulated, WhatCudaLeavesUndefinedIsAFault) {
  emulator::settings().find_global_races = true;
  const float host = 0;
  const std::string half_leave = "setp.lt.u32 %p0, %lane, 16; @%p0 ret;";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"ld.global.u32 %r0, [%words+1024];", "out of bounds: 4 bytes at 1024 of 1024"},
      {"st.u32 [%own+-4], 0;", "out of bounds: 4 bytes at -4"},
      {"cp.async.ca.shared.global [%own_shared], [%words+1024], 4, 4;", "out of bounds"},
      {"st.shared.u32 [tile+1024], 0;", "of 1024 shared"},
      {"st.shared.u32 [tile+-4], 0;", "at -4 of 1024 shared"},
      {"st.local.u32 [stack+32], 0;", " local"},
      {"ld.param.u32 %r0, [words+8];", " parameter"},
      {"st.shared.v4.u32 [tile+88], {0, 0, 0, 0};", "not aligned to 16 bytes, by st.shared.v4.u32"},
      {"ld.global.v2.u64 {%d0, %d1}, [%words+8];", "not aligned to 16"},
      {"st.local.u64 [stack], 0;", "not aligned to 8"},
      {"ld.param.v2.u64 {%d0, %d1}, [words];", "not aligned to 16"},
      {"cp.async.ca.shared.global [tile+8], [%words], 16, 16;", "not aligned to 16"},
      {"cp.async.ca.shared.global [tile], [%words+8], 16, 16;", "not aligned to 16"},
      {"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [tile+8];", "aligned to 16"},
      {Cat("ld.u32 %r0, [", reinterpret_cast<uintptr_t>(&host), "];"),
       "not in the device's memory"},
      {"ld.shared.u32 %r0, [tile];", "before it is written"},
      {"st.shared.u32 [tile], 0;", "a race"},
      {"ld.global.u32 %r0, [%words]; st.global.u32 [%own], %r0;", "a race"},
      {half_leave + "shfl.sync.bfly.b32 %r0|%p1, 0, 1, 31, -1;",
       "not all threads come to the shfl"},
      {half_leave + "vote.sync.any.pred %p1, %p0, -1;", "not all threads come to the vote"},
      {half_leave + "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [tile];",
       "not all threads come to the ldmatrix"},
      {half_leave + "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, "
                    "{0, 0, 0, 0}, {0, 0}, {0, 0, 0, 0};",
       "not all threads come to the mma"},
      {"setp.lt.u32 %p0, %lane, 5; @%p0 vote.sync.any.pred %p1, %p0, -1;", "not all threads take"},
      {"setp.lt.u32 %p0, %thread, 32; @%p0 bra other; bar.sync 0; ret; other: bar.sync 0;",
       "not all threads come to the bar.sync"},
      {"setp.lt.u32 %p0, %lane, 5; @%p0 bra other; bar.sync 0; ret; other: bar.sync 0;",
       "not all threads come to the bar.sync"},
      {"barrier.cluster.arrive;", R"(does not know "barrier.cluster.arrive")"},
      {"add.rz.f32 %f0, %f0, %f0;", R"(does not know "add.rz.f32")"},
      {"bar.sync 1, 32, 1;", "bar.sync with these operands"},
      {"mov.u32 %r0, %clock;", R"(does not know "%clock")"},
  };
  for (const auto& [body, message] : cases) EXPECT_THAT(Outcome(body), HasSubstr(message)) << body;
  EXPECT_EQ(Outcome("st.global.u32 [%own], 0;", 64, 1), "OK");
  EXPECT_THAT(Outcome("st.global.u32 [%own], 0;", 64, 2), HasSubstr("a race"));
}

TEST_F(Emulated, TheSeedChangesTheOrderOfLanesWarpsAndBlocks) {
  const auto order = [](uint32_t seed) {
    emulator::Reset();
    emulator::settings().seed = seed;
    return After(R"(
      mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 64, %thread;
      atom.global.add.u32 %r0, [%words], 1;
      mad.wide.u32 %d0, %r0, 4, %words; st.global.u32 [%d0+4], %r1;)",
                 {}, 64, 3);
  };
  EXPECT_EQ(order(1)[0], 192);
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
}

TEST_F(Emulated, BankConflictsAreCounted) {
  emulator::settings().count_bank_conflicts = true;
  const auto conflicts = [&](int stride, std::string_view access) {
    const std::string body = Cat(R"(
      mad.lo.u32 %r0, %lane, 16, %shared;
      st.shared.v4.u32 [%r0], {0, 0, 0, 0}; st.shared.v4.u32 [%r0+512], {0, 0, 0, 0}; bar.sync 0;
      mad.lo.u32 %r4, %lane, )",
                                 stride, ", %shared;", access);
    EXPECT_EQ(Outcome(body, 32), "OK");
    return emulator::counters().bank_conflicts;
  };
  constexpr auto kMatrices =
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%r4];";
  EXPECT_EQ(conflicts(16, kMatrices), 0);
  EXPECT_EQ(conflicts(32, kMatrices), 4);
  EXPECT_EQ(conflicts(0, "ld.shared.u32 %r0, [%r4];"), 0);
  EXPECT_EQ(conflicts(8, "ld.shared.u32 %r0, [%r4];"), 1);
}

}  // namespace
}  // namespace sardine::kernels::gpu
