// The rules that the interpreter holds Hopper's kernels to. Each is broken in a kernel that is
// otherwise right.
#include "absl/strings/str_replace.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/hopper_rig.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::HasSubstr;

struct Breakage {
  std::string_view from;
  std::string_view to;
  std::string_view message;
};

// The fault must be found in whatever order the warps run.
void CheckBreakages(std::string_view body, int threads, std::initializer_list<Breakage> breakages) {
  for (uint32_t seed = 0; seed < 6; ++seed) {
    const auto outcome = [&](std::string_view text) {
      HopperRig rig({.capability = 9, .seed = seed});
      rig.map =
          MakeTensorMap(rig.device, 2, std::array<TensorAxis, 2>{{{64, 0, 64}, {9999, 128, 64}}},
                        Swizzle::k128)
              .value();
      return rig.Run(text, threads);
    };
    EXPECT_EQ(outcome(body), "OK");
    for (const auto& [from, to, message] : breakages) {
      EXPECT_THAT(
          outcome(absl::StrReplaceAll(std::string(body), {{std::string(from), std::string(to)}})),
          testing::ContainsRegex(std::string(message)))
          << from << " became " << to << " with seed " << seed;
    }
  }
}

// Warp 4 copies five tiles through two stages. The warpgroup keeps one product in flight, and gives
// the stage before it back.
constexpr std::string_view kPipeline = R"(
  @%first mbarrier.init.shared::cta.b64 [%bar], 1; @%first mbarrier.init.shared::cta.b64 [%bar+8], 1;
  @%first mbarrier.init.shared::cta.b64 [%bar+16], 4; @%first mbarrier.init.shared::cta.b64 [%bar+24], 4;
  @%first fence.proxy.async.shared::cta; bar.sync 0;
  mov.u32 %r0, 0; setp.eq.u32 %p1, %lane, 0; setp.lt.u32 %p2, %warp, 4;
again:
  and.b32 %r1, %r0, 1; mad.lo.u32 %r2, %r1, 8, %bar; mad.lo.u32 %r3, %r1, 8192, %shared;
  bfe.u32 %r4, %r0, 1, 1; @%p2 bra consume; @!%p1 ret;
  xor.b32 %r4, %r4, 1; mbarrier.try_wait.parity.shared::cta.b64 %p0, [%r2+16], %r4;
  mbarrier.arrive.expect_tx.shared::cta.b64 _, [%r2], 8192; mul.lo.u32 %r5, %r0, 64;
  cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [%r3], [%map, {0, %r5}], [%r2];
  bra next;
consume:
  mbarrier.try_wait.parity.shared::cta.b64 %p0, [%r2], %r4;
  shr.u32 %r3, %r3, 4; cvt.u64.u32 %d0, %r3; or.b64 %d0, %d0, 0x4000004000010000;
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d0, %d0, 1, 1, 1, 0, 0;
  wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;
  xor.b32 %r2, %r2, 8; setp.gt.u32 %p3, %r0, 0; and.pred %p3, %p3, %p1;
  @%p3 mbarrier.arrive.shared::cta.b64 _, [%r2+16];
next:
  add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 5; @%p0 bra again; @!%p2 ret;
  wgmma.wait_group.sync.aligned 0; st.global.f32 [%own], %f0;)";

TEST_F(Emulated, EachMistakeInAPipelineIsAFault) {
  CheckBreakages(
      kPipeline, 160,
      {
          {"bar.sync 0;", "", "no barrier after its mbarrier.init"},
          {"@%first fence.proxy.async.shared::cta;", "",
           "no fence.proxy.async follows the mbarrier.init"},
          {"mbarrier.try_wait.parity.shared::cta.b64 %p0, [%r2], %r4;", "",
           "bulk copy's phase|before it is written|before any wait"},
          {"mbarrier.try_wait.parity.shared::cta.b64 %p0, [%r2+16], %r4;", "",
           "before any wait|may still read|bulk copy's phase"},
          {"xor.b32 %r4, %r4, 1;", "", "a deadlock"},
          {"[%r2], 8192", "[%r2], 8208", "a deadlock: threads wait for ever in mbarrier.try_wait"},
          {"[%r2], 8192", "[%r2], 4096", "a deadlock|too many arrivals"},
          {"], 4;", "], 5;", "a deadlock"},
          {"and.pred %p3, %p3, %p1;", "", "before any wait has seen its last phase end"},
          {"aligned 1;", "aligned 2;", "written while a wgmma may still read it"},
          {"wgmma.commit_group.sync.aligned;", "", "written while a wgmma may still read it"},
          {"wgmma.wait_group.sync.aligned 0;", "",
           "register is used before the wait for it, by st"},
          {"wgmma.wait_group.sync.aligned 0;", "mov.f32 %f9, %f1; neg.f32 %f8, %f9;",
           "before the wait for it, by neg"},
          {"wgmma.wait_group.sync.aligned 0;", "ret;", "a warp ends before the wait for its wgmma"},
          {"wgmma.fence.sync.aligned;", "", "no wgmma.fence"},
          {"%d0, %d0, 1,", "%d0, %d0, %warp,", "the threads disagree"},
          {"wgmma.fence.sync.aligned;",
           "setp.eq.u32 %p0, %warp, 2; @%p0 ret; wgmma.fence.sync.aligned;",
           "not all warps|a deadlock"},
          {"0x4000004000010000", "0x4000004000010008", "first row of its pattern"},
          {"0x4000004000010000", "0x4002004000010000", "base offset"},
          {"[%r3], [%map", "[%r3+64], [%map", "not aligned to 128"},
          {"{0, %r5}", "{4, %r5}", "a multiple of 16 bytes"},
          {"{0, %r5}", "{0, 2000}", "out of bounds"},
          {"[%map, ", "[%words, ", "not in a __grid_constant__"},
          {"bra next;", "ld.shared.u32 %r9, [%r3]; bra next;",
           "before the wait for its bulk copy's phase"},
          {"bra next;", "ld.shared.u32 %r9, [%r2]; bra next;",
           "an mbarrier is used as plain memory"},
      });
}

TEST_F(Emulated, OnlyTheWaitForItsPhaseEndsABulkCopy) {
  constexpr std::string_view kWait = "mbarrier.try_wait.parity.shared::cta.b64 %p0, [%bar], 0;";
  const std::string by_one = Cat("@%first ", kWait);
  const std::string passed_on = by_one + "bar.sync 0;";
  CheckBreakages(HopperRig::CopyingWords(512) + "ld.shared.u32 %r0, [%own_shared];", 32,
                 {
                     {kWait, "bar.sync 0;", "before the wait for its bulk copy's phase"},
                     {kWait, by_one, "before the wait for its bulk copy's phase"},
                     {kWait, passed_on, "^OK$"},
                     {kWait, "ret;", "the block ends before the wait for a bulk copy"},
                     {"[%bar], 0;", "[%bar], 1;", "bulk copy's phase|a deadlock"},
                     {"[%words], 512", "[%words], 504", "whole 16 bytes"},
                 });
}

TEST_F(Emulated, ABulkCopyOverwritesWhatWasLoadedOnlyAfterAProxyFence) {
  constexpr std::string_view kFenced = "fence.proxy.async.shared::cta; bar.sync 1, 64;";
  for (const std::string_view load :
       {"ld.shared.u32 %r0, [%own_shared];",
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [tile];"}) {
    CheckBreakages(Cat(HopperRig::CopyingWords(256), load, kFenced, R"(
      @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar], 256;
      @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
          [%shared], [%words], 256, [%bar];
      mbarrier.try_wait.parity.shared::cta.b64 %p0, [%bar], 1;)"),
                   64,
                   {{kFenced, "bar.sync 1, 64;", "no fence.proxy.async follows a plain read"},
                    {kFenced, "bar.sync 1, 64; fence.proxy.async.shared::cta;", "^OK$"}});
  }
}

TEST_F(Emulated, WgmmaSeesPlainStoresOnlyAfterAProxyFence) {
  CheckBreakages(
      R"(
    st.shared.u32 [%own_shared], 0; fence.proxy.async.shared::cta; bar.sync 1, 128;
    ld.global.u32 %r0, [%own]; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, {%r0, %r0, %r0, %r0}, 0x80040, 0, 1, 1, 0;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    bar.sync 2, 128; st.shared.u32 [%own_shared], 1;)",
      128,
      {
          {"fence.proxy.async.shared::cta;", "", "no fence.proxy.async"},
          {"fence.proxy.async.shared::cta;", "@%first fence.proxy.async.shared::cta;",
           "no fence.proxy.async"},
          {"fence.proxy.async.shared::cta; bar.sync 1, 128;",
           "bar.sync 1, 128; fence.proxy.async.shared::cta;", "^OK$"},
          {"bar.sync 1, 128;", "", "a race"},
          {"bar.sync 2, 128;", "", "while a wgmma may still read it"},
          {"wgmma.fence.sync.aligned;", "wgmma.fence.sync.aligned; not.b32 %r0, %r0;",
           "no wgmma.fence"},
          {"bar.sync 2, 128;",
           "setp.eq.u32 %p1, %warp, 1; @%p1 wgmma.fence.sync.aligned; bar.sync 2, 128;",
           "a warpgroup's warps differ"},
          {"bar.sync 2, 128;",
           "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %r0}, 0x80040, "
           "0x80040, 0, 1, 1, 0, 0;",
           "use in another shape"},
          {"wgmma.commit_group", "not.b32 %r0, %r0; wgmma.commit_group", "before the wait for it"},
      });
}

// Warp 0 hands words to warp 1, by a named barrier and then by an mbarrier, and warp 2 has no part.
TEST_F(Emulated, ABarrierOrdersOnlyTheThreadsThatTakePartInIt) {
  CheckBreakages(
      R"(
    @%first mbarrier.init.shared::cta.b64 [%bar], 1; bar.sync 0;
    setp.eq.u32 %p1, %warp, 1; @%p1 bra take; setp.eq.u32 %p2, %warp, 2; @%p2 bra aside;
    st.shared.u32 [%own_shared], 1; bar.arrive 1, 64;
    st.shared.u32 [%own_shared+128], 1; bar.warp.sync -1;
    @%first mbarrier.arrive.shared::cta.b64 _, [%bar]; ret;
  take:
    bar.sync 1, 64; ld.shared.u32 %r0, [%own_shared+-128];
    mbarrier.try_wait.parity.shared::cta.b64 %p0, [%bar], 0; ld.shared.u32 %r0, [%own_shared];
  aside: ret;)",
      96,
      {
          {"bar.warp.sync -1;", "", "a race"},
          {"bar.sync 1, 64;", "", "a race|before it is written"},
          {"bar.sync 1, 64;", "bar.sync 2, 64;", "a deadlock: threads wait for ever in bar.sync"},
          {"bar.sync 1, 64;", "bar.sync 1, 96;", "disagree"},
          {"aside: ret;", "ret; aside: ld.shared.u32 %r0, [tile];", "a race|before it is written"},
          {"%bar]; ret;", "%bar]; st.shared.u32 [%own_shared], 2; ret;", "a race"},
      });
}

// 384 threads start with 168 registers each.
TEST_F(Emulated, WarpsGetOnlyTheRegistersThatOthersGiveUp) {
  CheckBreakages(R"(setp.lt.u32 %p0, %warp, 4;
    @%p0 setmaxnreg.dec.sync.aligned.u32 40; @!%p0 setmaxnreg.inc.sync.aligned.u32 232;)",
                 384,
                 {
                     {"232", "240", "a deadlock"},
                     {"u32 40", "u32 176", "the wrong way"},
                     {"%warp, 4;", "%warp, 5;", "a warpgroup's warps differ"},
                 });
}

TEST_F(Emulated, ADependentKernelMustWaitBeforeItTouchesGlobalMemory) {
  const auto outcome = [](std::string_view body) {
    HopperRig rig;
    rig.dependent = true;
    return rig.Run(body);
  };
  EXPECT_EQ(outcome("griddepcontrol.wait; griddepcontrol.launch_dependents; st.u32 [%own], 0;"),
            "OK");
  EXPECT_EQ(emulator::counters().dependent_launches, 1);
  EXPECT_THAT(outcome("@%first griddepcontrol.wait; ld.u32 %r0, [%own];"),
              HasSubstr("before its griddepcontrol"));
  EXPECT_THAT(outcome(HopperRig::CopyingWords(16)), HasSubstr("before its griddepcontrol"));
  EXPECT_THAT(outcome(""), HasSubstr("ends with no griddepcontrol.wait"));
}

TEST_F(Emulated, ADeviceRunsOnlyTheInstructionsThatItHas) {
  const auto launch = [](int architecture, std::string_view body) {
    return HopperRig({.capability = architecture / 10, .minor = architecture % 10})
        .Launch(body, 32);
  };
  for (const int architecture : {86, 89, 90, 100}) {
    EXPECT_EQ(launch(architecture, "wgmma.fence.sync.aligned;"),
              architecture == 90 ? cudaSuccess : cudaErrorNoKernelImageForDevice);
    EXPECT_EQ(launch(architecture, "cvt.rn.satfinite.e4m3x2.f32 %r0, 0, 0;"),
              architecture >= 89 ? cudaSuccess : cudaErrorNoKernelImageForDevice);
  }
}

TEST_F(Emulated, AMishapBefallsOnlyTheKernelsThatItNames) {
  HopperRig rig({.capability = 9, .mishap = emulator::Mishap::kHang, .mishap_in = "sm_90"});
  EXPECT_EQ(rig.Run(""), "OK");
  rig.Launch("wgmma.fence.sync.aligned;", 32);
  for (int i = 0; i < 9; ++i) EXPECT_EQ(cudaStreamQuery(rig.stream), cudaErrorNotReady);
}

}  // namespace
}  // namespace sardine::kernels::gpu
