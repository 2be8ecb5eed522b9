// Steps in flight. The emulator runs nothing until the host waits, so it shows what has been waited
// for, and gives wrong answers if a buffer is reused too early.
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "base/status.h"
#include "kernels/cuda/step_runner.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/support/tiny_model.h"

namespace sardine::kernels::gpu {
namespace {

class StepsAhead : public Emulated {
 protected:
  // Sequence i has page i.
  PendingOutput Start(const std::vector<int32_t>& tokens, int position, bool draws = true) {
    const SamplingParams params = {.temperature = 2, .frequency_penalty = 2, .top_logprobs = 3};
    Batch batch;
    std::vector<SamplingRequest> requests;
    for (int32_t i = 0; i < std::ssize(tokens); ++i) {
      batch.Append({&tokens[i], 1}, position, {&i, 1});
      if (!draws) continue;
      batch.output_rows.push_back(i);
      requests.push_back({.params = std::make_shared<SamplingParams>(params),
                          .choice = static_cast<uint32_t>(i),
                          .position = position,
                          .vocabulary = kTinyVocabulary,
                          .history = {5, tokens[i]}});
    }
    return decoder_->Start(batch, requests);
  }

  std::vector<SampledToken> Run(const std::vector<int32_t>& tokens, int position) {
    return Start(tokens, position)().value().sampled;
  }

  const std::unique_ptr<Backend> backend_ = Open();
  std::unique_ptr<model::Model> decoder_ = TinyModel(0, {64, 64}, *backend_);
};

TEST_F(StepsAhead, TheNextIsSentBeforeOneHasRunAndReplaysItsGraph) {
  const std::vector<SampledToken> first = Run({1, 2, 3}, 0);
  const std::vector<SampledToken> second = Run({first[2].token, 9, first[0].token}, 1);
  for (int round = 0; round < 2; ++round) {
    TakeCounters();
    const PendingOutput one = Start({1, 2, 3}, 0);
    const PendingOutput two = Start({PlaceholderFor(2), 9, PlaceholderFor(0)}, 1);
    const emulator::Counters sent = TakeCounters();
    EXPECT_EQ(sent.graph_launches, 2);
    EXPECT_EQ(sent.launches, 1);  // It fills the placeholders.
    EXPECT_EQ(sent.captures + sent.blocks, 0);
    EXPECT_EQ(sent.allocations, round == 0 ? 2 : 0);
    EXPECT_EQ(one().value().sampled, first);
    EXPECT_EQ(two().value().sampled, second);
  }
}

TEST_F(StepsAhead, DrawsOutlastAStepThatMakesNoneAndBuffersThatGrow) {
  const std::vector<SampledToken> first = Run({1, 2}, 0);
  std::vector<int32_t> many(40, PlaceholderFor(1));
  const PendingOutput none = Start(std::vector<int32_t>(40, 3), 0, /*draws=*/false);
  const PendingOutput large = Start(many, 1);
  ASSERT_OK(none());
  const std::vector<SampledToken> got = large().value().sampled;
  EXPECT_EQ(got, Run(std::vector(40, first[1].token), 1));
}

TEST_F(StepsAhead, OneThatIsRefusedFailsAloneAndDrawsZeros) {
  const std::vector<SampledToken> first = Run({1, 2}, 0);
  const std::vector<SampledToken> zeros = Run({0, 0}, 1);
  const PendingOutput before = Start({1, 2}, 0);
  emulator::settings().refused = "cudaLaunchKernelExC";
  const PendingOutput refused = Start({PlaceholderFor(0), PlaceholderFor(1)}, 1);
  emulator::settings().refused.clear();
  EXPECT_EQ(before().value().sampled, first);
  const PendingOutput after = Start({PlaceholderFor(0), PlaceholderFor(1)}, 1);
  EXPECT_TRUE(absl::IsInternal(refused().status()));
  EXPECT_EQ(after().value().sampled, zeros);
}

TEST_F(StepsAhead, ALostDeviceFailsBoth) {
  Run({1}, 0);
  const PendingOutput one = Start({1}, 0);
  const PendingOutput two = Start({PlaceholderFor(0)}, 1);
  emulator::settings().lost = [] { return true; };
  EXPECT_TRUE(absl::IsUnavailable(one().status()));
  EXPECT_TRUE(absl::IsUnavailable(two().status()));
}

// The emulator faults on memory that has been freed.
TEST_F(StepsAhead, ReadingWritingAndFreeingComeAfterIt) {
  const std::vector<SampledToken> want = Run({1}, 0);
  const Rows logits = decoder_->logits().First(1);
  const std::vector<float> row = backend_->Read(logits);
  Run({2}, 0);
  PendingOutput step = Start({1}, 0);
  EXPECT_TRUE(SameBits(backend_->Read(logits), row));
  EXPECT_EQ(step().value().sampled, want);

  step = Start({1}, 0);
  const std::vector<float> ones(logits.width, 1);
  backend_->Write(ones, logits);
  EXPECT_EQ(step().value().sampled, want);
  EXPECT_EQ(backend_->Read(logits), ones);

  step = Start({1}, 0);
  decoder_.reset();
  EXPECT_EQ(step().value().sampled, want);
}

// The emulator faults on a dependent that has no wait, as kernels compiled for sm_80 have none.
TEST_F(Emulated, DependentLaunchesChangeNeitherABitNorTheName) {
  emulator::settings().capability = 9;
  const auto run = [&](bool dependent) {
    const FastPaths paths = {.hopper_attention = true, .dependent_launch = dependent};
    const OpenedGpu gpu = OpenCuda({.multiprocessors = 2, .paths = paths}, plans_).value();
    EXPECT_EQ(gpu.paths, paths);
    const auto decoder = TinyModel(0, {64, 1}, *gpu.backend);
    for (const auto& [start, tokens] : {std::pair(0, 5), {5, 1}}) {  // Plainly, and as a graph.
      Batch batch = {.output_rows = {tokens - 1}};
      batch.Append(std::vector<int32_t>(tokens, start), start, std::vector{0});
      const SamplingRequest draw = {std::make_shared<SamplingParams>(), 0, 0, kTinyVocabulary};
      EXPECT_OK(decoder->Forward(batch, {&draw, 1}));
      EXPECT_EQ(TakeCounters().dependent_launches > 0, dependent);
    }
    return std::pair(gpu.backend->Name(), gpu.backend->Read(decoder->logits().First(1)));
  };
  EXPECT_EQ(run(true), run(false));
}

// The bytes on their way between the shards of a stage, which are threads.
struct ShardMail {
  std::mutex mutex;  // Guards the rest.
  std::condition_variable arrived;
  std::map<std::pair<int, int>, std::deque<std::byte>> queues;
};

class MailLink final : public Link {
 public:
  MailLink(ShardMail& mail, GroupPlace place) : mail_(mail), place_(place) {}

  GroupPlace place() const override { return place_; }

  absl::Status Send(int rank, std::span<const std::byte> bytes) override {
    const std::scoped_lock lock(mail_.mutex);
    std::ranges::copy(bytes, std::back_inserter(mail_.queues[{place_.rank(), rank}]));
    mail_.arrived.notify_all();
    return absl::OkStatus();
  }

  absl::Status Receive(int rank, std::span<std::byte> bytes) override {
    std::unique_lock lock(mail_.mutex);
    std::deque<std::byte>& queue = mail_.queues[{rank, place_.rank()}];
    mail_.arrived.wait(lock, [&] { return queue.size() >= bytes.size(); });
    std::copy_n(queue.begin(), bytes.size(), bytes.begin());
    queue.erase(queue.begin(), queue.begin() + std::ssize(bytes));
    return absl::OkStatus();
  }

  absl::Status status() const override { return status_; }
  void Fail(const absl::Status& why) override { status_.Update(why); }

 private:
  ShardMail& mail_;
  const GroupPlace place_;
  absl::Status status_;
};

// Notes 'c' when it is captured and 'p' when it is launched plainly, after 'd' if it is a
// dependent.
class NotingLaunch final : public Launch {
 public:
  NotingLaunch(Kind kind, int argument, std::string& notes)
      : kind_(kind), argument_(argument), notes_(notes) {}

  static constexpr int kCannotBeCaptured = -1;

  Kind kind() const override { return kind_; }

  cudaError_t Enqueue(const StepData& /*step*/, cudaStream_t stream) const override {
    cudaStreamCaptureStatus status = {};
    cudaStreamIsCapturing(stream, &status);
    const bool captured = status == cudaStreamCaptureStatusActive;
    notes_ += captured ? 'c' : 'p';
    return captured && argument_ == kCannotBeCaptured ? cudaErrorNotSupported : cudaSuccess;
  }

  cudaError_t EnqueueDependent(const StepData& step, cudaStream_t stream) const override {
    if (kind_ == Kind::kKernel) notes_ += 'd';
    return Enqueue(step, stream);
  }

  bool SameAs(const Launch& other) const override {
    return static_cast<const NotingLaunch&>(other).argument_ == argument_;
  }

 private:
  Kind kind_;
  int argument_;
  std::string& notes_;
};

TEST_F(Emulated, OnlyAKernelAfterAKernelIsADependentAndOnlyFromHopperOn) {
  const auto notes_of = [](int capability, bool wanted, bool recurs) {
    emulator::settings().capability = capability;
    const std::unique_ptr<Context> context = Context::Open(0, {.dependent_launch = wanted}).value();
    StepRunner runner(*context);
    runner.Begin(recurs);
    std::string notes;
    using enum Launch::Kind;
    for (const Launch::Kind kind : {kKernel, kKernel, kOther, kKernel, kKernel}) {
      runner.Add(std::make_unique<NotingLaunch>(kind, 0, notes));
    }
    EXPECT_OK(runner.Run());
    return notes;
  };
  EXPECT_EQ(notes_of(9, true, false), "pdpppdp");
  EXPECT_EQ(notes_of(9, true, true), "cdcccdc");
  EXPECT_EQ(notes_of(9, false, false), "ppppp");
  EXPECT_EQ(notes_of(8, true, false), "ppppp");
}

TEST_F(Emulated, ShardsCaptureReplayAndLaunchAlikeWhateverEachOfThemHolds) {
  constexpr int kShards = 3;
  constexpr int kFails = NotingLaunch::kCannotBeCaptured;
  // By step, each shard's argument. Before the seventh, the second frees some memory.
  const std::vector<std::array<int, kShards>> steps = {
      {1, 1, 1}, {1, 1, 1}, {2, 1, 1},      {1, 1, 1},      {2, 1, 1}, {1, 1, 1},
      {1, 1, 1}, {1, 1, 1}, {1, 1, kFails}, {1, 1, kFails}, {1, 1, 1}};
  ShardMail mail;
  const auto run = [&](int shard) {
    MailLink link(mail, {.shard = shard, .shards = kShards, .stage = 1, .stages = 2});
    const std::unique_ptr<Context> context = Context::Open().value();
    StepRunner runner(*context);
    runner.Join(link);
    std::string notes;
    for (size_t i = 0; i < steps.size(); ++i, notes += ',') {
      if (i == 6 && shard == 1) Lease(*context).Allocate(1).IgnoreError();
      runner.Begin(/*recurs=*/true);
      runner.Add(std::make_unique<NotingLaunch>(Launch::Kind::kGather, steps[i][shard], notes));
      EXPECT_OK(runner.Run());
    }
    EXPECT_EQ(notes, "c,,c,,,,c,,cp,p,,") << shard;
  };
  const std::array threads = {std::jthread(run, 0), std::jthread(run, 1), std::jthread(run, 2)};
}

TEST_F(Emulated, WhatPassesBetweenStagesStaysOutOfTheGraphAndAFailedStepFailsTheLink) {
  ShardMail mail;
  MailLink link(mail, {.stage = 1, .stages = 3});
  const std::unique_ptr<Context> context = Context::Open().value();
  StepRunner runner(*context);
  runner.Join(link);
  for (const char* want : {"ppcpp", "pppp"}) {
    std::string notes;
    runner.Begin(/*recurs=*/true);
    using enum Launch::Kind;
    for (const Launch::Kind kind : {kOther, kReceive, kOther, kSend, kOther}) {
      runner.Add(std::make_unique<NotingLaunch>(kind, 0, notes));
    }
    EXPECT_OK(runner.Run());
    EXPECT_EQ(notes, want);
  }
  runner.Begin(/*recurs=*/true);
  const absl::Status failed = runner.Send(absl::ResourceExhaustedError("no room")).status();
  EXPECT_EQ(failed, absl::UnavailableError("no room"));
  EXPECT_EQ(link.status(), failed);
}

}  // namespace
}  // namespace sardine::kernels::gpu
