// No wait of a group is endless, and each failure says why.
#include <csignal>
#include <cstdlib>
#include <thread>

#include "kernels/cuda/nccl_library.h"
#include "tests/emulator/emulator.h"
#include "tests/kernels/cuda/group/gathering.h"

namespace sardine::kernels::gpu {
namespace {

void ExpectLost(const absl::Status& status, const std::string& cause) {
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  EXPECT_THAT(ErrorOf(status), testing::HasSubstr(cause));
}

// As a real link does. The others are most likely waiting by then, and must end either way.
void MissDeadline(Link& link) {
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  link.Fail(absl::UnavailableError("a rank is late"));
}

// NOLINTNEXTLINE(concurrency-mt-unsafe): a rank has one thread until it joins.
void SetVariable(const char* name, const char* value) { setenv(name, value, 1); }

TEST(Joining, NamesALibraryThatIsAbsentOrAnother) {
  EXPECT_THAT(ErrorOf(Nccl::Load("libabsent.so.2")),
              testing::HasSubstr("need NCCL 2.13.0 or later, and it cannot be loaded: libabsent"));
  EXPECT_THAT(ErrorOf(Nccl::Load("libm.so.6")), testing::HasSubstr("has no ncclGetVersion"));
}

TEST(Joining, FailsEverywhereIfOneLibraryIsTooOld) {
  for (const int old : {0, 1}) {
    RunInProcesses({.shards = 2}, [&](Link& link) {
      if (link.place().shard == old) SetVariable("EMULATED_NCCL_VERSION", "2708");
      EXPECT_THAT(ErrorOf(OpenShard(link.place())->Join(link)),
                  testing::HasSubstr("libnccl.so.2 is version 2.7.8"));
    });
  }
}

TEST(Joining, RefusesTwoRanksOnOneGpu) {
  RunInProcesses({.shards = 2}, [](Link& link) {
    ExpectLost(OpenShard({})->Join(link), "two ranks have one GPU");
  });
}

TEST(Joining, EndsWithTheLinkWhenNcclCannotConnect) {
  RunInProcesses({.shards = 2}, [](Link& link) {
    SetVariable("EMULATED_NCCL_STALLS", "1");
    const std::jthread deadline([&] { MissDeadline(link); });
    ExpectLost(OpenShard(link.place())->Join(link), "a rank is late");
  });
}

// The graph is alive during the abort, which therefore does not return.
TEST(LostGroup, EndsAStepWhoseShardIsKilledInIt) {
  for (const bool decodes : {false, true}) {
    RunJoined({.shards = 3}, [&](Backend& backend, Link& link) {
      Gathering gathering(backend, link.place().shard, {16, 16, 16}, 4);
      gathering.Expect({0, 4}, decodes);
      const Batch batch = Decodes(decodes ? 4 : 0);
      backend.BeginStep(batch, {});
      gathering.Record({0, 4});
      const PendingStep wait = backend.SendStep();
      Meet(link);
      if (link.place().shard == 1) std::raise(SIGKILL);
      const std::jthread deadline([&] { MissDeadline(link); });
      ExpectLost(wait().status(), "a rank is late");
      ExpectLost(gathering.Step({0, 4}, decodes), "a rank is late");
    });
  }
}

TEST(LostGroup, EndsAStepWhoseShardHangs) {
  for (const bool decodes : {false, true}) {
    RunJoined({.shards = 2}, [&](Backend& backend, Link& link) {
      Gathering gathering(backend, link.place().shard, {16, 16}, 4);
      Meet(link);
      if (link.place().shard == 1) return MissDeadline(link);
      ExpectLost(gathering.Step({0, 4}, decodes), "a rank is late");
    });
  }
}

TEST(LostGroup, IsFoundByNcclWhenAStageHangsUp) {
  RunJoined({.stages = 2}, [](Backend& backend, Link& link) {
    const Owned<Rows> rows = backend.Allocate(2, 8, DType::kF32).value();
    Meet(link);
    if (link.place().first_stage()) std::raise(SIGKILL);
    const Batch batch;
    backend.BeginStep(batch, {});
    backend.ReceiveFromBefore(rows);
    ExpectLost(backend.EndStep(), "rank 0 has hung up");
    ExpectLost(link.status(), "rank 0 has hung up");
  });
}

TEST(LostGroup, FollowsFromALaunchThatOneShardRefuses) {
  for (const auto& [call, decodes] :
       {std::pair{"cudaLaunchKernelExC", false}, {"cudaGraphLaunch", true}}) {
    RunJoined({.shards = 2}, [call = call, decodes = decodes](Backend& backend, Link& link) {
      Gathering gathering(backend, link.place().shard, {16, 16}, 4);
      Meet(link);
      if (link.place().shard == 1) emulator::settings().refused = call;
      const Batch batch = Decodes(decodes ? 4 : 0);
      backend.BeginStep(batch, {});
      for (int i = 0; i < 2; ++i) gathering.Record({0, 4});
      ExpectLost(backend.EndStep(), "the GPU failed while launching");
    });
  }
}

TEST(LostGroup, FollowsFromOneLostDevice) {
  RunJoined({.shards = 2}, [](Backend& backend, Link& link) {
    Gathering gathering(backend, link.place().shard, {16, 16}, 4);
    Meet(link);
    emulator::settings().lost = [&] { return link.place().shard == 1; };
    const Batch batch;
    backend.BeginStep(batch, {});
    for (int i = 0; i < 2; ++i) gathering.Record({0, 4});
    ExpectLost(backend.EndStep(), "the device has been lost");
  });
}

}  // namespace
}  // namespace sardine::kernels::gpu
